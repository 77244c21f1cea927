"""The base class of other operators' models, and the result of adapting one."""

from typing import NamedTuple

from plainserve.api.meta import Object
from plainserve.api.status import Status


class Adapted(NamedTuple):
    """Another operator's status in the common form.

    Its text is redacted, printable and bounded, and its numbers fit the protobuf fields.
    """

    status: Status
    ready: bool
    annotations: dict[str, str]


class ForeignModel(Object, frozen=True):
    """A model of another operator, which can give its status in the common form."""

    def adapt(self) -> Adapted:
        raise NotImplementedError

    @property
    def shares_pods(self) -> bool:
        """Its pods hold other models too, so their state says nothing about this one."""
        raise NotImplementedError

    @property
    def raw_failure(self) -> str:
        """The message of its last failure, with its lines and any secrets still in it."""
        raise NotImplementedError
