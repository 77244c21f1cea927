"""The API server's commonest rules for a pod, for use where there is no server to ask."""

from collections.abc import Iterator

from plainserve.api.meta import Json
from plainserve.api.schema.parts import core
from plainserve.validation import formats, structure
from plainserve.validation.containers import check_env, check_env_from, check_resources
from plainserve.validation.violation import Path, Violation, quoted

CONTAINER_LISTS = ("initContainers", "containers")
PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
PROBE_HANDLERS = ("exec", "httpGet", "tcpSocket", "grpc")

_PORT_NAME = formats.Format(
    r"(?=.*[a-z])(?!.*--)[a-z0-9]([-a-z0-9]*[a-z0-9])?", 15, "a port name of at most 15 characters"
)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_EFFECTS = ("", "NoSchedule", "PreferNoSchedule", "NoExecute")
_LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_NODE_OPERATORS = (*_LABEL_OPERATORS, "Gt", "Lt")


def check_shape(template: Json, path: Path, *, partial: bool = False) -> list[Violation]:
    """Checks types and required fields. A `partial` template is a patch, which may omit any."""
    spec, schema = template.get("spec") or {}, core("PodSpec", in_pod=True)
    return list(structure.check(spec, schema, (*path, "spec"), partial=partial))


def unknown_fields(template: Json, path: Path) -> Iterator[Violation]:
    """Finds the fields that our version of Kubernetes lacks. A newer cluster may know them."""
    return structure.unknown_fields(template.get("spec"), core("PodSpec"), (*path, "spec"))


def check_values(template: Json, path: Path) -> Iterator[Violation]:
    """Checks the rules that hold for each part alone, and so for a patch too."""
    metadata = template.get("metadata") or {}
    spec, here = template.get("spec") or {}, (*path, "spec")
    yield from formats.check_labels(metadata.get("labels"), (*path, "metadata", "labels"))
    yield from formats.check_annotations(
        metadata.get("annotations"), (*path, "metadata", "annotations")
    )
    yield from formats.check_labels(spec.get("nodeSelector"), (*here, "nodeSelector"))
    yield from check_affinity(spec.get("affinity"), (*here, "affinity"))
    yield from check_tolerations(spec.get("tolerations"), (*here, "tolerations"))
    for field in ("serviceAccountName", "runtimeClassName", "priorityClassName", "nodeName"):
        yield from formats.OBJECT_NAME.check(spec.get(field) or None, (*here, field))
    for field in ("hostname", "subdomain"):
        yield from formats.DNS_LABEL.check(spec.get(field) or None, (*here, field))
    policies = ("", "Always", "OnFailure", "Never")
    yield from formats.check_choice(spec.get("restartPolicy"), policies, (*here, "restartPolicy"))
    resolvers = ("", "ClusterFirst", "ClusterFirstWithHostNet", "Default", "None")
    yield from formats.check_choice(spec.get("dnsPolicy"), resolvers, (*here, "dnsPolicy"))
    yield from structure.duplicates(spec.get("volumes") or (), "name", (*here, "volumes"))
    for volume, at in formats.items(spec.get("volumes"), (*here, "volumes")):
        yield from formats.DNS_LABEL.check(volume.get("name"), (*at, "name"))
        if sum(source is not None for field, source in volume.items() if field != "name") > 1:
            yield Violation(at, "must have only one volume source")
    for container, at in containers(template, path):
        yield from _check_container(container, at)


def containers(template: Json, path: Path) -> Iterator[tuple[Json, Path]]:
    for kind in CONTAINER_LISTS:
        yield from formats.items((template.get("spec") or {}).get(kind), (*path, "spec", kind))


def _check_container(container: Json, path: Path) -> Iterator[Violation]:
    yield from formats.DNS_LABEL.check(container.get("name"), (*path, "name"))
    yield from check_env(container.get("env"), (*path, "env"))
    yield from check_env_from(container.get("envFrom"), (*path, "envFrom"))
    policies = ("", "Always", "IfNotPresent", "Never")
    yield from formats.check_choice(
        container.get("imagePullPolicy"), policies, (*path, "imagePullPolicy")
    )
    yield from structure.duplicates(
        container.get("volumeMounts") or (), "mountPath", (*path, "volumeMounts")
    )
    for port, at in formats.items(container.get("ports"), (*path, "ports")):
        yield from _PORT_NAME.check(port.get("name") or None, (*at, "name"))
        yield from formats.check_choice(
            port.get("protocol"), ("", "TCP", "UDP", "SCTP"), (*at, "protocol")
        )
        if (number := port.get("containerPort")) is not None and not 0 < number < 2**16:
            yield Violation((*at, "containerPort"), f"must be 1 to 65535, not {number}")


def check_images(template: Json, path: Path) -> Iterator[Violation]:
    for container, at in containers(template, path):
        if any(character.isspace() for character in container.get("image") or ""):
            yield Violation(
                (*at, "image"), f"must have no white space, not {quoted(container['image'])}"
            )


def check_whole(template: Json, path: Path) -> Iterator[Violation]:
    """Checks the rules that tie the parts of a complete pod together."""
    spec = template.get("spec") or {}
    if spec.get("containers") == []:
        yield Violation((*path, "spec", "containers"), "must have at least one container")
    volumes = {volume.get("name") for volume, _ in formats.items(spec.get("volumes"), ())}
    claims = {claim.get("name") for claim, _ in formats.items(spec.get("resourceClaims"), ())}
    names: set[object] = set()
    for container, at in containers(template, path):
        if container.get("name") in names:
            yield Violation(
                (*at, "name"), f"{quoted(container.get('name'))} is used twice; each must be unique"
            )
        names.add(container.get("name"))
        if not container.get("image"):
            yield Violation((*at, "image"), "is required")
        resources = container.get("resources") or {}
        yield from check_resources(resources, (*at, "resources"))
        yield from _check_references(
            container.get("volumeMounts"), volumes, "volumes", (*at, "volumeMounts")
        )
        yield from _check_references(
            resources.get("claims"), claims, "resourceClaims", (*at, "resources", "claims")
        )
        yield from _check_probes(container, at)


def _check_probes(container: Json, path: Path) -> Iterator[Violation]:
    for field in PROBES:
        probe = container.get(field)
        if probe is not None and sum(probe.get(kind) is not None for kind in PROBE_HANDLERS) != 1:
            yield Violation((*path, field), f"must have exactly one of {', '.join(PROBE_HANDLERS)}")


def _check_references(
    references: list[Json | None] | None, declared: set[str | None], among: str, path: Path
) -> Iterator[Violation]:
    known = sorted(filter(None, declared)) if len(declared) <= structure.MAX_SUGGESTIONS else []
    for reference, at in formats.items(references, path):
        if (name := reference.get("name")) is not None and name not in declared:
            hint = structure.suggestion(name, known)
            yield Violation((*at, "name"), f"{quoted(name)} is not among the pod's {among}{hint}")


def check_tolerations(tolerations: list[Json | None] | None, path: Path) -> Iterator[Violation]:
    for toleration, here in formats.items(tolerations, path):
        key, value, effect = (toleration.get(field) for field in ("key", "value", "effect"))
        operator = toleration.get("operator") or "Equal"
        yield from formats.QUALIFIED_NAME.check(key or None, (*here, "key"))
        yield from formats.check_choice(effect, _EFFECTS, (*here, "effect"))
        # Clusters with a feature gate also take Gt and Lt, so those are left to the server.
        if operator not in ("Gt", "Lt"):
            yield from formats.check_choice(operator, ("Equal", "Exists"), (*here, "operator"))
        if operator == "Equal":
            yield from formats.LABEL_VALUE.check(value, (*here, "value"))
            if not key:
                yield Violation((*here, "operator"), "must be Exists when there is no key")
        elif operator == "Exists" and value:
            yield Violation((*here, "value"), "must be empty when the operator is Exists")
        if toleration.get("tolerationSeconds") is not None and effect != "NoExecute":
            yield Violation((*here, "effect"), "must be NoExecute when tolerationSeconds is set")


def check_affinity(affinity: Json | None, path: Path) -> Iterator[Violation]:
    affinity = affinity or {}
    nodes, here = affinity.get("nodeAffinity") or {}, (*path, "nodeAffinity")
    if (required := nodes.get(_REQUIRED)) is not None:
        terms = required.get("nodeSelectorTerms")
        terms_path = (*here, _REQUIRED, "nodeSelectorTerms")
        if terms == []:
            yield Violation(terms_path, "must have at least one term")
        for term, term_path in formats.items(terms, terms_path):
            yield from _check_node_term(term, term_path, preferred=False)
    for term, term_path in formats.items(nodes.get(_PREFERRED), (*here, _PREFERRED)):
        yield from _check_weight(term, term_path)
        preference = term.get("preference") or {}
        yield from _check_node_term(preference, (*term_path, "preference"), preferred=True)
    for kind in ("podAffinity", "podAntiAffinity"):
        pods = affinity.get(kind) or {}
        for term, term_path in formats.items(pods.get(_REQUIRED), (*path, kind, _REQUIRED)):
            yield from _check_pod_term(term, term_path)
        for term, term_path in formats.items(pods.get(_PREFERRED), (*path, kind, _PREFERRED)):
            yield from _check_weight(term, term_path)
            yield from _check_pod_term(
                term.get("podAffinityTerm") or {}, (*term_path, "podAffinityTerm")
            )


def _check_weight(term: Json, path: Path) -> Iterator[Violation]:
    weight = term.get("weight")
    if weight is not None and not 1 <= weight <= 100:
        yield Violation((*path, "weight"), f"must be 1 to 100, not {weight}")


def _check_node_term(term: Json, path: Path, *, preferred: bool) -> Iterator[Violation]:
    for expression, here in formats.items(
        term.get("matchExpressions"), (*path, "matchExpressions")
    ):
        yield from _check_expression(expression, _NODE_OPERATORS, here, any_values=preferred)
    for field, here in formats.items(term.get("matchFields"), (*path, "matchFields")):
        yield from formats.check_choice(field.get("key"), ("metadata.name",), (*here, "key"))
        yield from formats.check_choice(field.get("operator"), ("In", "NotIn"), (*here, "operator"))
        values = field.get("values") or []
        if len(values) == 1:
            yield from formats.OBJECT_NAME.check(values[0], (*here, "values", 0))
        else:
            yield Violation((*here, "values"), "must have exactly one node name")


def _check_pod_term(term: Json, path: Path) -> Iterator[Violation]:
    yield from formats.QUALIFIED_NAME.check(term.get("topologyKey"), (*path, "topologyKey"))
    for index, namespace in enumerate(term.get("namespaces") or ()):
        yield from formats.DNS_LABEL.check(namespace, (*path, "namespaces", index))
    for kind in ("labelSelector", "namespaceSelector"):
        selector, here = term.get(kind) or {}, (*path, kind)
        yield from formats.check_labels(selector.get("matchLabels"), (*here, "matchLabels"))
        for expression, at in formats.items(
            selector.get("matchExpressions"), (*here, "matchExpressions")
        ):
            yield from _check_expression(expression, _LABEL_OPERATORS, at, any_values=False)
    for kind in ("matchLabelKeys", "mismatchLabelKeys"):
        if term.get(kind) and term.get("labelSelector") is None:
            yield Violation((*path, kind), "needs a labelSelector beside it")
        for index, key in enumerate(term.get(kind) or ()):
            yield from formats.QUALIFIED_NAME.check(key, (*path, kind, index))
    mismatched = set(term.get("mismatchLabelKeys") or ())
    for index, key in enumerate(term.get("matchLabelKeys") or ()):
        if key is not None and key in mismatched:
            yield Violation((*path, "matchLabelKeys", index), "is in mismatchLabelKeys too")


def _check_expression(
    expression: Json, operators: tuple[str, ...], path: Path, *, any_values: bool
) -> Iterator[Violation]:
    operator, values = expression.get("operator"), expression.get("values") or []
    yield from formats.QUALIFIED_NAME.check(expression.get("key"), (*path, "key"))
    yield from formats.check_choice(operator, operators, (*path, "operator"))
    if operator in ("In", "NotIn") and not values:
        yield Violation((*path, "values"), f"must have at least one value for {operator}")
    elif operator in ("Exists", "DoesNotExist") and values:
        yield Violation((*path, "values"), f"must be empty for {operator}")
    elif operator in ("Gt", "Lt") and len(values) != 1:
        yield Violation((*path, "values"), f"must have exactly one value for {operator}")
    for index, value in enumerate(() if any_values else values):
        yield from formats.LABEL_VALUE.check(value, (*path, "values", index))
