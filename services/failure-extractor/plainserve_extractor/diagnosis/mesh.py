"""Recognises an init container whose traffic Istio sends to a proxy that has not started yet."""

from plainserve.api.pod import Pod
from plainserve.failure.causes import Source, rule_for
from plainserve_extractor.diagnosis import Diagnosis

_CUT_OFF = rule_for("MeshProxyNotStarted", Source.FIELDS)
_CANNOT_CONNECT = ("HubUnreachable", "PeerUnreachable", "ProxyFailed")
_WAIT_FOR_PEERS = "plainserve-wait-for-peers"
_TRAFFIC = "traffic.sidecar.istio.io"
# Istio leaves the traffic of its proxy's own user alone.
_PROXY_USER = 1337


def explain(pod: Pod, container: str, diagnosis: Diagnosis) -> Diagnosis:
    """`diagnosis`, with the mesh as its cause where the pod shows that no connection could work."""
    if diagnosis.cause in _CANNOT_CONNECT and _is_cut_off(pod, container, diagnosis.cause):
        return Diagnosis.of(_CUT_OFF, diagnosis.evidence)
    return diagnosis


def explain_peer_wait(pod: Pod, container: str) -> Diagnosis | None:
    """For the init container that waits for an engine's other pods, and never logs an error."""
    is_held = container == _WAIT_FOR_PEERS and _is_cut_off(pod, container, "PeerUnreachable")
    return Diagnosis.of(_CUT_OFF, "") if is_held else None


def _is_cut_off(pod: Pod, container: str, cause: str) -> bool:
    annotations, order = pod.metadata.annotations, [c.name for c in pod.spec.init_containers]
    if "sidecar.istio.io/status" not in annotations or not pod.runs_to_completion(container):
        return False
    earlier = order[: order.index(container)] if container in order else order
    # Without the CNI plugin, it is istio-init that turns the traffic aside.
    if "istio-proxy" in earlier or ("istio-init" in order and "istio-init" not in earlier):
        return False
    ports = annotations.get(f"{_TRAFFIC}/excludeOutboundPorts", "").replace(",", " ").split()
    is_exempt = (
        pod.container_spec(container).security_context.run_as_user == _PROXY_USER
        or ("443" in ports if cause == "HubUnreachable" else ports)
        or annotations.get(f"{_TRAFFIC}/excludeOutboundIPRanges")
        or annotations.get(f"{_TRAFFIC}/includeOutboundIPRanges", "*") != "*"
        or annotations.get("sidecar.istio.io/interceptionMode") == "NONE"
    )
    return not is_exempt
