"""The informer against a real API server, behind a proxy that injects faults."""

import asyncio

import pytest

from plainserve.api.kinds import Kind
from plainserve.api.meta import Object, Record
from plainserve.kube import informer as informers
from plainserve.kube.client import Client
from plainserve.kube.connection import Connection
from plainserve_localcluster.processes import wait_until
from tests.support.models import new_namespace
from tests.support.proxy import FaultyProxy


class Data(Record, frozen=True):
    text: str


class Note(Object, frozen=True):
    data: Data


NOTES = Kind("v1", "ConfigMap", "configmaps", Note)


class Rig:
    def __init__(self, plane, proxy, client):
        self.cluster, self.proxy, self.namespace = (
            plane.cluster,
            proxy,
            new_namespace(plane.cluster),
        )
        self.informer = informers.Informer(client, NOTES, namespace=self.namespace)

    def create(self, name, **data):
        self.cluster.create(
            NOTES, self.namespace, {"metadata": {"name": name}, "data": data or {"text": name}}
        )

    def delete(self, name):
        self.cluster.request("DELETE", NOTES.path(self.namespace, name))

    def start(self):
        self.task = asyncio.create_task(self.informer.run())

    async def holds(self, *names):
        def watching():
            cached = {note.name for note in list(self.informer.store.all())}
            return cached == set(names) and self.proxy.open_watches

        await asyncio.to_thread(wait_until, watching, f"the informer to hold {names}")

    def lists(self):
        return [query for _, _, query in self.proxy.requests if "watch" not in query]


@pytest.fixture
async def rig(plane, tmp_path, monkeypatch):
    with FaultyProxy(plane) as proxy:
        plane.write_kubeconfig(tmp_path / "kubeconfig", url=proxy.url)
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        monkeypatch.setattr(informers, "PAGE_SIZE", 2)
        connection = await Connection.open("test")
        rig = Rig(plane, proxy, Client(connection))
        yield rig
        rig.task.cancel()
        await connection.close()


async def test_it_lists_in_pages_and_starts_again_when_a_page_has_expired(rig):
    for name in "abcde":
        rig.create(name)
    rig.proxy.answers = [429, None, 410]
    rig.start()
    await rig.holds(*"abcde")
    assert ["continue" in query for query in rig.lists()] == [False, False, True, False, True, True]


@pytest.mark.parametrize(
    ("error", "answers", "lists"),
    [(None, [], 1), (None, [429, 503], 1), (410, [], 2), (504, [], 2), (None, [410], 2)],
)
async def test_it_misses_nothing_when_a_watch_breaks(rig, error, answers, lists):
    rig.create("old")
    rig.start()
    await rig.holds("old")
    rig.proxy.answers = list(answers)
    rig.proxy.end_watches(error)
    # These calls block the loop, so the informer cannot reconnect before they are done.
    rig.delete("old")
    rig.create("new")
    await rig.holds("new")
    assert len(rig.lists()) == lists


async def test_an_unreadable_object_and_a_huge_one_stop_nothing(rig):
    rig.create("odd", other="field")
    rig.start()
    await rig.holds()
    rig.create("odder", other="field")
    rig.create("huge", text="x" * 900_000)
    await rig.holds("huge")
    assert len(rig.lists()) == 1
