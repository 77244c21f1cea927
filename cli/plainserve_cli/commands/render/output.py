"""Makes the objects that serving would create for a new ModelServing, and writes them as YAML."""

from collections.abc import Iterator

import yaml

from plainserve.api.meta import Json, Object
from plainserve.api.names import Slot
from plainserve_cli.files.scalars import read_plain
from plainserve_serving.public import Spec, children, pod_group


def count_pods(spec: Spec) -> int:
    roles = spec.revision.roles.values()
    return spec.groups.count * sum(spec.roles[role.name].count * role.size for role in roles)


def group_objects(owner: Object, spec: Spec) -> Iterator[Json]:
    """One at a time, since serving's planner holds all pods at once and only the first are wanted.

    Where the scheduler is Volcano, it is taken to be installed.
    """
    gang = spec.scheduler == pod_group.SCHEDULER
    roles = [(role, spec.roles[name].count) for name, role in spec.revision.roles.items()]
    first_role = next((role.name for role, count in roles if count), None)
    if first_role is None:
        return
    for group in range(spec.groups.count):
        if gang:
            gang_spec = pod_group.pod_group_spec(owner, spec, roles, sub_groups=True)
            yield pod_group.pod_group(owner, group, gang_spec)
        for role, replica in ((role, n) for role, count in roles for n in range(count)):
            if role.worker is not None:
                yield children.service(owner, Slot(group, role.name, replica, 0))
            for position in range(role.size):
                slot = Slot(group, role.name, replica, position)
                is_target = slot == Slot(group, first_role, 0, 0)
                order = children.PodToCreate(slot, spec.revision.name, role, scale_target=is_target)
                yield children.pod(owner, spec, order, gang=gang)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    style = "|" if "\n" in text else None if isinstance(read_plain(text), str) else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def as_yaml(obj: Json) -> str:
    """YAML that kubectl reads back unchanged, in printable ASCII alone."""
    # Sorted keys make the output independent of how the input was saved.
    return yaml.dump(obj, Dumper=_Dumper, sort_keys=True, explicit_start=True, width=1000)
