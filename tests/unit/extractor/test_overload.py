"""Whose metrics are read, what is made of them, and what the status then shows."""

import asyncio
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from plainserve.api import labels
from plainserve.api.status import AVAILABLE, Condition, ModelStatus, Overload, ServingStatus
from plainserve.failure.overload import overload_in
from plainserve.service.broadcaster import Broadcaster
from plainserve_extractor.controller import overload_tracker, scrape
from plainserve_extractor.overload.targets import EnginePod, metrics_url
from plainserve_extractor.overload.trend import Trend, after, reading_of
from plainserve_serving.status.overload import (
    UNCONFIRMED_FOR,
    OverloadReports,
    ShownOverload,
    with_shown,
)
from tests.support.engine_metrics import engine_metrics

NOW = datetime(2026, 1, 1, tzinfo=UTC)
VLLM = "vllm:num_requests_waiting"
BY_REASON = (
    f'{VLLM}_by_reason{{engine="0",reason="capacity"}} 0\n{VLLM}_by_reason{{reason="deferred"}} 3'
)
BODIES = {
    ".": f"{VLLM} 0\nvllm:kv_cache_usage_perc 0.99",
    "w": f"{VLLM} 2\nvllm:kv_cache_usage_perc 0.89",
    "k": f"{VLLM} 2\nvllm:kv_cache_usage_perc 0.9",
    "?": "",
}


def pod(name="a", engine=(), spec=(), status=(), own=(), **metadata):
    owner = {
        "apiVersion": "v1",
        "kind": "ModelServing",
        "name": "m",
        "uid": "m",
        "controller": True,
    }
    ours = {labels.SERVING_NAME: "m", labels.ENTRY: "true"} | dict(own)
    container = {"name": "engine", "ports": [{"containerPort": 8000}]} | dict(engine)
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    whole = {
        "metadata": {"name": name, "uid": name, "labels": ours, "ownerReferences": [owner]}
        | metadata,
        "spec": {"containers": [container]} | dict(spec),
        "status": ready | {"podIP": "127.0.0.1"} | dict(status),
    }
    return msgspec.json.decode(msgspec.json.encode(whole), type=EnginePod)


def overloads(bodies, role="leader"):
    trend, seen = Trend(), []
    for body in bodies:
        trend = after(trend, reading_of(scrape.parse(body.encode()), role), "a")
        seen.append(trend.overload)
    return seen


def test_only_the_pods_own_address_and_a_declared_port_are_used():
    ports = [{"containerPort": 5557}, {"containerPort": 8001, "name": "http"}]

    def url(**target):
        return metrics_url(pod(engine={"ports": ports, "readinessProbe": {"httpGet": target}}))

    assert url(port="http", host="elsewhere", path="/x") == "http://127.0.0.1:8001/metrics"
    assert url(port=22) == "http://127.0.0.1:5557/metrics"
    assert metrics_url(pod(status={"podIP": "::1"})) == "http://[::1]:8000/metrics"


@pytest.mark.parametrize(
    "change",
    [
        {"spec": {"hostNetwork": True}},
        {"status": {"conditions": []}},
        *({"status": {"podIP": ip}} for ip in ("", "name.invalid", "0.0.0.0", "fe80::1")),
        {"deletionTimestamp": NOW},
        {"ownerReferences": []},
        {"own": {labels.ENTRY: "false"}},
        {"own": {labels.TRIAL_OF: "m"}},
        {"own": {labels.SLEEPS: "true"}},
        {"engine": {"name": "proxy"}},
        {"engine": {"ports": []}},
        {"engine": {"args": ["--sleep-idle-seconds", "60"]}},
        {"engine": {"command": ["sh", "-c", "llama-server --sleep_idle_seconds 60"]}},
        {"engine": {"env": [{"name": "LLAMA_ARG_SLEEP_IDLE_SECONDS"}]}},
    ],
    ids=str,
)
def test_a_pod_that_is_left_alone(change):
    assert metrics_url(pod(**change)) is None


@pytest.mark.parametrize(
    ("body", "role", "fix"),
    [
        (f'{VLLM}{{engine="0"}} 0.0\n{VLLM}{{engine="1"}} 3.0', "leader", "max-num-seqs"),
        (f"{VLLM} 3", "decode", None),
        (f"{VLLM} 3\n{BY_REASON}", "leader", None),
        (BY_REASON.replace("} 0", "} 1"), "decode", "max-num-seqs"),
        (BODIES["k"], "leader", "gpu-memory-utilization"),
        ('sglang:num_queue_reqs{priority=""} 1', "leader", "max-running-requests"),
        ('sglang:num_queue_reqs 0\nsglang:num_queue_reqs{priority="1"} 1', "leader", None),
        ("sglang:num_queue_reqs 1\nsglang:token_usage 0.95", "leader", "mem-fraction-static"),
        ("# HELP x\nllamacpp:requests_deferred 1\n", "leader", "parallel"),
        ("llamacpp:requests_processing 4\nllamacpp:requests_deferred 0", "leader", None),
        *((VLLM + end, "leader", None) for end in (" NaN", " +Inf", " x", "{", ' {a="} 1', " ")),
        (f"{VLLM} 1\n" * 5000, "leader", None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_fix_that_an_engines_figures_support(body, role, fix):
    last = overloads([body] * 7, role)[-1]
    assert fix in last.hint if fix else last is None


def test_a_queue_limit_counts_only_while_it_refuses():
    counts = [*range(100, 108), *[107] * 7]
    seen = overloads(f'{VLLM} 0\nvllm:admission_rejections_total{{reason="x"}} {n}' for n in counts)
    assert [each and each.cause for each in seen] == [None] * 7 + ["RequestsRefused"] * 7 + [None]


@pytest.mark.parametrize(
    ("readings", "shown"),
    [
        ("wwwwwww.......", "------RRRRRRR-"),
        ("wwwwww.wwwwww.", "--------------"),
        ("wwwwwww.w.w.w.w.w.w.w.", "------RRRRRRRRRRRRRRRR"),
        ("wwwwwww...w...w...", "------RRRRRRRRRRR-"),
        ("kwkwkwkwwkwwwwwww", "------KKKKKKKKKKR"),
        ("www?wwww???w????w", "-------RRRRRRRR--"),
    ],
)
def test_an_overload_is_slow_to_come_to_change_and_to_go(readings, shown):
    seen = overloads(BODIES[letter] for letter in readings)
    assert "".join(each.cause[0] if each else "-" for each in seen) == shown


def test_a_scrape_sends_no_secret_and_takes_only_a_plain_small_answer(monkeypatch):
    async def read(engine):
        async with scrape.new_session() as session:
            return await scrape.scrape(session, f"http://127.0.0.1:{engine.port}/metrics")

    with engine_metrics(f"{VLLM} 1\n") as engine, engine_metrics(f"{VLLM} 1\n") as other:
        elsewhere = f"http://127.0.0.1:{other.port}"
        monkeypatch.setenv("http_proxy", elsewhere)
        monkeypatch.setenv("no_proxy", "")
        assert VLLM in asyncio.run(read(engine))
        assert engine.requests[0][1].keys().isdisjoint({"Authorization", "Cookie"})
        for engine.status, engine.headers in [(401, {}), (302, {"Location": elsewhere})]:
            assert asyncio.run(read(engine)) == {}
        engine.status, engine.body = 200, engine.body + "#" * scrape.MAX_BYTES
        assert asyncio.run(read(engine)) == {}
    assert other.requests == []
    assert asyncio.run(read(engine)) == {}


def test_pods_that_hang_take_only_their_share_and_one_that_has_gone_is_not_read(monkeypatch):
    async def run():
        urls, full, wanted = [], asyncio.Event(), asyncio.Event()

        async def hang(_session, url):
            urls.append(url)
            if len(urls) == 8:
                full.set()
            await asyncio.Event().wait()

        monkeypatch.setattr(overload_tracker, "scrape", hang)
        tracker = overload_tracker.OverloadTracker(Broadcaster(), 0)
        pods = [pod(str(n), {"ports": [{"containerPort": n}]}) for n in range(1, 30)]
        for each in pods:
            tracker.on_pod(None, each)
        tracker.on_pod(pods[0], None)
        wanted.set()
        task = asyncio.create_task(tracker.run(wanted))
        await full.wait()
        await asyncio.wait([task], timeout=0.2)
        task.cancel()
        assert urls == list(map(metrics_url, pods[1:9]))

    asyncio.run(run())


def told(stream, *names):
    return OverloadReports({name: Overload("RequestsWaiting", name) for name in names}, stream)


def test_the_shown_pod_and_the_time_stay_while_they_can():
    shown, later = ShownOverload(None), NOW + timedelta(hours=1)
    first = shown.update(told(1, "b"), pod, NOW)
    assert shown.update(told(1, "a", "b"), pod, later) == first
    assert shown.update(told(1, "a"), pod, later) == Overload("RequestsWaiting", "a", since=NOW)
    assert shown.update(told(1), pod, later) is None


def test_an_overload_that_no_extractor_confirms_lapses_however_often_it_restarts():
    stored = Overload("RequestsWaiting", "a", since=NOW)
    shown, end = ShownOverload(stored), NOW + UNCONFIRMED_FOR
    assert shown.update(told(1, "a"), pod, NOW - timedelta(hours=1)) == stored
    assert shown.update(None, pod, NOW) == stored
    assert shown.update(told(2), pod, end - timedelta(seconds=1)) == stored
    assert shown.due_at == end
    assert (shown.update(told(3), pod, end), shown.due_at) == (None, None)


@pytest.mark.parametrize("reports", [None, told(1, "a")])
@pytest.mark.parametrize("now_there", [None, pod(status={"conditions": []})])
def test_an_overload_goes_with_its_pod(reports, now_there):
    assert ShownOverload(Overload(location="a")).update(reports, lambda _: now_there, NOW) is None


@pytest.mark.parametrize("holds", [True, False])
def test_only_a_true_condition_tells_of_it_and_that_can_be_read_back(holds):
    overload = overloads([BODIES["k"]] * 7)[-1]
    conditions = (Condition(AVAILABLE, str(holds), message="Its own words."),)
    status = with_shown(ServingStatus(conditions=conditions, model_status=ModelStatus()), overload)
    words = Overload(summary=overload.summary, hint=overload.hint)
    assert status.overload == overload
    assert (status.conditions == conditions) != holds
    assert overload_in(status.condition(AVAILABLE)) == (words if holds else None)
