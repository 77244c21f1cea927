"""The adapter of a single Pod."""

from plainserve.adapters.workload import Explained, Membership, Workload
from plainserve.api import kinds
from plainserve.api.pod import Pod


class PodWorkload(Workload):
    """One pod. A user may ask about any pod, but only one with no controller is its own member."""

    kind = kinds.POD
    explained = Explained.ON_REQUEST
    short_names = ("po",)
    flag_value = "pod"
    obj: Pod

    def __init__(self, obj: Pod) -> None:
        super().__init__(obj)
        self.pods = [obj]

    @classmethod
    def membership(cls, pod: Pod) -> Membership | None:
        return None if pod.controller else Membership(cls.kind.name, pod.name, pod.uid)

    def has_status(self) -> bool:
        return True

    def is_ready(self) -> bool:
        return self.obj.ready
