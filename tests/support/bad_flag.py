"""Pods whose engine refuses a flag, in the words of real llama.cpp."""

import contextlib

from plainserve.api import labels
from plainserve.kube.errors import ApiError
from plainserve_localcluster.kubelet import SimulatedKubelet
from tests.support.crashes import crash
from tests.support.stack import RECORDINGS

BAD_FLAG = "bad-flag"
LOG = (RECORDINGS / "logs/llamacpp/unknown-flag.log").read_text()


class BadFlagKubelet(SimulatedKubelet):
    """It runs beside the usual one, and crashes each new pod whose image has the tag BAD_FLAG."""

    def __init__(self, cluster, namespace):
        super().__init__(cluster, namespace, RECORDINGS, lambda _: None)

    def _tend(self, pod):
        if labels.TRIAL_OF in pod["metadata"].get("labels", {}):
            return  # as with a flag that only a real start refuses
        is_new = pod["status"]["phase"] == "Pending" and "deletionTimestamp" not in pod["metadata"]
        if is_new and pod["spec"]["containers"][-1]["image"].endswith(f":{BAD_FLAG}"):
            with contextlib.suppress(ApiError):  # it may be gone already
                crash(self._cluster, pod, LOG)
