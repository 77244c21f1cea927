"""What the CLI may use of serving."""

from plainserve_serving.manifests import children, pod_group
from plainserve_serving.spec import DEFAULT_MAX_PODS, Spec, is_of_booster, read_spec
from plainserve_serving.spec.acceptance import accept_spec
from plainserve_serving.spec.revisions import read_revision
from plainserve_serving.spec.validation import used_templates

__all__ = [
    "DEFAULT_MAX_PODS",
    "Spec",
    "accept_spec",
    "children",
    "is_of_booster",
    "pod_group",
    "read_revision",
    "read_spec",
    "used_templates",
]
