"""Lists the Events of one object."""

from plainserve.api import kinds
from plainserve.kube.client import Client
from plainserve.kube.informer import list_all
from plainserve_extractor.classifier.enrichment import PodEvent

_POD_EVENT = kinds.Kind("v1", "Event", "events", PodEvent)


async def list_events(client: Client, namespace: str, subject: dict[str, str]) -> list[PodEvent]:
    fields = (f"involvedObject.{field}={value}" for field, value in subject.items())
    events, _ = await list_all(client, _POD_EVENT, namespace, {"fieldSelector": ",".join(fields)})
    return events
