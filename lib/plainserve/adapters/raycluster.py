"""The adapter of KubeRay's RayCluster, which only tells its pods by their labels."""

from plainserve.adapters.workload import Explained, LabelKeys, Workload
from plainserve.api.kinds import Kind
from plainserve.api.meta import Object


class RayClusterWorkload(Workload):
    """A RayCluster, with its head and its groups of workers."""

    kind = Kind("ray.io/v1", "RayCluster", "rayclusters", Object)
    explained = Explained.NEVER
    flag_value = "kuberay"
    label_keys = LabelKeys("ray.io/cluster", group="ray.io/group", role="ray.io/node-type")
    # The clean-up pod is a Job's, and is meant to end.
    watch_selector = ("ray.io/node-type!=redis-cleanup",)
