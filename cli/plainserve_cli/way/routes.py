"""Reads what gateways say of HTTPRoutes and InferencePools, and follows a route to its backends."""

from collections.abc import Collection, Iterator, Mapping

from plainserve.api.status import Condition
from plainserve.text import sentence
from plainserve.text.redaction import clean
from plainserve_cli.way import Finding, WayReason
from plainserve_cli.way.objects import (
    HTTP_ROUTE,
    INFERENCE_POOL,
    MODEL_ROUTE,
    SERVICE,
    BackendRef,
    HttpRoute,
    InferencePool,
    ModelRoute,
    ParentStatus,
    Service,
)

Backend = tuple[str, str]
"""A kind and a name, in the route's own namespace."""

_GROUPS = {SERVICE.name: "", INFERENCE_POOL.name: INFERENCE_POOL.api_version.partition("/")[0]}
_FIXES = {
    "NotAllowedByListeners": "Admit this namespace in the allowedRoutes of the Gateway's listener.",
    "NoMatchingListenerHostname": "Give the route a hostname that the Gateway's listener has.",
    "NoMatchingParent": "Correct the name, sectionName and port in the route's parentRefs.",
    "UnsupportedValue": "Remove the value that this gateway does not support from the route.",
    "IncompatibleFilters": "Remove one of the route's filters that exclude each other.",
    "BackendNotFound": "Correct the route's backendRefs, or create the backend that they name.",
    "RefNotPermitted": "Add a ReferenceGrant in the namespace of the object that is referred to.",
    "InvalidKind": "Correct the backend's group and kind, or turn on the gateway's support for it.",
    "UnsupportedProtocol": "Give the backend an appProtocol that this gateway supports.",
    "NotSupportedByGateway": "Turn on the gateway's Inference Extension, or route to a Service.",
    "HTTPRouteNotAccepted": "Repair the HTTPRoute that names this pool.",
    "InvalidExtensionRef": "Run the endpoint picker, and name its Service in endpointPickerRef.",
}
_ANY_FIX = "Change what the gateway's message names, or read the log of its controller."


def backend_of(route: HttpRoute, ref: BackendRef) -> Backend | None:
    is_local = ref.namespace in ("", route.namespace) and _GROUPS.get(ref.kind) == ref.group
    return (ref.kind, ref.name) if is_local else None


def route_findings(
    route: HttpRoute, ours: Collection[Backend], services: Mapping[str, Service]
) -> Iterator[Finding]:
    """Of a route that sends requests to one of `ours`."""
    yield from _refusals(route, "Accepted", WayReason.ROUTE_NOT_ACCEPTED)
    if missing_ports := list(_missing_ports(route, ours, services)):
        yield missing_ports[0]
    elif _is_all_ours(route, ours):
        yield from _refusals(route, "ResolvedRefs", WayReason.ROUTE_UNRESOLVED)


def route_doubts(route: HttpRoute, ours: Collection[Backend]) -> Iterator[str]:
    if not any(_verdict(route, parent, "Accepted") for parent in _parents(route)):
        yield (
            f"Whether the HTTPRoute {route.name} is accepted, as no gateway has said so yet. "
            "If that lasts, check its parentRefs."
        )
    unresolved = any(_refusals(route, "ResolvedRefs", WayReason.ROUTE_UNRESOLVED))
    if unresolved and not _is_all_ours(route, ours):
        yield f"Whether the unresolved reference of the HTTPRoute {route.name} is to this model."


def pool_findings(pool: InferencePool) -> Iterator[Finding]:
    yield from _refusals(pool, "Accepted", WayReason.POOL_NOT_ACCEPTED)
    yield from _refusals(pool, "ResolvedRefs", WayReason.POOL_UNRESOLVED)


def is_refused_by_all(pool: InferencePool) -> bool:
    verdicts = [_verdict(pool, parent, "Accepted") for parent in pool.status.parents]
    return bool(verdicts) and all(verdict and not verdict.holds for verdict in verdicts)


def lost_servers(route: ModelRoute) -> Finding:
    return Finding(
        WayReason.ROUTE_UNRESOLVED,
        MODEL_ROUTE.name,
        route.name,
        f"the ModelRoute {route.name} leads to no ModelServer",
        f"There is no ModelServer {' or '.join(sorted(route.servers))}.",
        "Correct its modelServerName, or create that ModelServer.",
    )


def _is_all_ours(route: HttpRoute, ours: Collection[Backend]) -> bool:
    """One condition covers all of a route's backends, and so may be about another model's."""
    return all(backend_of(route, ref) in ours for ref in route.backends)


def _missing_ports(
    route: HttpRoute, ours: Collection[Backend], services: Mapping[str, Service]
) -> Iterator[Finding]:
    for ref in route.backends:
        is_ours = ref.weight and ref.kind == SERVICE.name and backend_of(route, ref) in ours
        service = services.get(ref.name) if is_ours else None
        ports = [port.port for port in service.spec.ports] if service else []
        if ports and ref.port and ref.port not in ports:
            yield Finding(
                WayReason.ROUTE_UNRESOLVED,
                HTTP_ROUTE.name,
                route.name,
                f"the HTTPRoute {route.name} names a port that the Service {ref.name} lacks",
                f"It names port {ref.port}.",
                f"Set the port in its backendRefs to {' or '.join(map(str, ports))}.",
            )


def _parents(obj: HttpRoute | InferencePool) -> list[ParentStatus]:
    """Without the entries that a route's former gateways have left behind."""
    if isinstance(obj, InferencePool):
        return list(obj.status.parents)
    wanted = {(ref.namespace or obj.namespace, ref.name) for ref in obj.spec.parent_refs}
    return [
        parent
        for parent in obj.status.parents
        if (parent.parent_ref.namespace or obj.namespace, parent.parent_ref.name) in wanted
    ]


def _verdict(obj: HttpRoute | InferencePool, parent: ParentStatus, kind: str) -> Condition | None:
    """The parent's condition of this type, if it has decided on the present spec."""
    for condition in parent.conditions:
        is_current = condition.observed_generation in (0, obj.metadata.generation)
        is_decided = condition.status != "Unknown" and condition.reason != "Pending"
        if condition.type == kind and is_current and is_decided:
            return condition
    return None


def _refusals(obj: HttpRoute | InferencePool, kind: str, reason: WayReason) -> Iterator[Finding]:
    own = HTTP_ROUTE.name if isinstance(obj, HttpRoute) else INFERENCE_POOL.name
    verb = "does not accept" if kind == "Accepted" else "cannot resolve a reference of"
    for parent in _parents(obj):
        verdict, ref = _verdict(obj, parent, kind), parent.parent_ref
        if verdict and not verdict.holds:
            who = f"{ref.kind} {ref.namespace or obj.namespace}/{ref.name}"
            yield Finding(
                reason,
                own,
                obj.name,
                f"the {who} {verb} the {own} {obj.name}",
                sentence(clean(f"{verdict.reason}: {verdict.message}")),
                _FIXES.get(verdict.reason, _ANY_FIX),
            )
