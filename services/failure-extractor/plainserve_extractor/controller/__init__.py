"""Tracks pods, and reads their logs and Events."""

from typing import Literal, NamedTuple, TypeAlias

from plainserve.failure import Failure
from plainserve.failure.startup import PodProgress
from plainserve.service.broadcaster import Broadcaster
from plainserve.v1 import extractor_pb2

# MERGED: What the extractor publishes. It all goes on one feed, so a subscriber gets it in order.


class Change(NamedTuple):
    """A failure that stands, has cleared or has lost its pod, as subscribers are told of it."""

    state: "extractor_pb2.FailureState.ValueType"
    failure: Failure


class Healed(NamedTuple):
    """The last crash of a pod that is Ready again."""

    failure: Failure


Update: TypeAlias = Change | Healed | PodProgress
Updates: TypeAlias = Broadcaster[tuple[Literal["failure", "healed", "progress"], str], Update]
"""By the topic and the pod's UID."""
