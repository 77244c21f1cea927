"""The installed services' List methods, and a wait until all of them are at work."""

from plainserve_localcluster.processes import wait_until
from tests.e2e import installation

LISTS = {
    "extractor": "plainserve.v1.FailureExtractorService/ListFailures",
    "serving": "plainserve.v1.ServingService/ListServingStatuses",
    "booster": "plainserve.v1.BoosterService/ListBoosterStatuses",
}


def wait_settled(prometheus):
    """Prometheus scrapes the present pods, and sees one leader each and both streams."""
    pods = {pod["metadata"]["name"]: 1 for pod in installation.objects("pods")}
    streams = """plainserve_stream_connected{component="serving"}
        and on (pod) plainserve_leader == 1"""
    received = """plainserve_stream_connected{component="booster"} > 0
        and on (pod) plainserve_leader == 1"""
    for expression, label, expected in [
        ('up{job="plainserve"}', "pod", pods),
        ("sum by (component) (plainserve_leader)", "component", {"serving": 1, "booster": 1}),
        (streams, "stream", {"failures": 1, "summaries": 1}),
        (f"count by (stream) ({received})", "stream", {"summaries": 1}),
    ]:
        wait_until(
            lambda e=expression, k=label, v=expected: prometheus.values(e, k) == v,
            f"{expression} to be {expected}",
        )
