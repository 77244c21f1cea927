"""The rules, panels and scrape jobs for the engines, on simulated series. They need no cluster."""

import http.server
import json
import threading

import pytest
import yaml

from plainserve_localcluster.processes import wait_until
from tests.e2e import prometheus
from tests.e2e.prometheus import ALERTS, MONITORING
from tests.e2e.test_alerts import promtool

FAILING, OVERLOADED = "PlainserveModelFailingRequests", "PlainserveModelOverloaded"


def series(name, values, **labels):
    """Samples are 30 s apart, so `0+30x60` is one a second for half an hour."""
    target = {"job": "plainserve-engines", "namespace": "ml", "serving": "m", "role": "leader"}
    pairs = ",".join(f'{key}="{value}"' for key, value in (target | {"pod": "a"} | labels).items())
    return {"series": f"{name}{{{pairs}}}", "values": values}


def vllm(status, values, **labels):
    request = {"handler": "/v1/chat/completions", "method": "POST", "status": f"{status // 100}xx"}
    return series("http_requests_total", values, **request | labels)


def sglang(status, values, **labels):
    request = {"endpoint": "/v1/chat/completions", "method": "POST", "status_code": status}
    return series("sglang:http_responses_total", values, **request | labels)


def vllm_errors(values):
    return series("vllm:request_success_total", values, finished_reason="error", engine=0)


def vllm_queue(capacity, deferred, **labels):
    by_reason = "vllm:num_requests_waiting_by_reason"
    return [
        series(by_reason, f"{capacity}x60", reason="capacity", **labels),
        series(by_reason, f"{deferred}x60", reason="deferred", **labels),
        series("vllm:num_requests_waiting", f"{capacity + deferred}x60", **labels),
    ]


def deferred(values, **labels):
    return series("llamacpp:requests_deferred", values, **labels)


def check(tmp_path, inputs, **tests):
    case = {"interval": "30s", "input_series": inputs, **tests}
    cases = {"rule_files": [str(ALERTS)], "evaluation_interval": "30s", "tests": [case]}
    (tmp_path / "cases.yaml").write_text(yaml.safe_dump(cases))
    result = promtool("test", "rules", tmp_path / "cases.yaml")
    assert result.returncode == 0, result.stdout + result.stderr


def gives(expression, samples, at="10m"):
    expected = [{"labels": f"{{{labels}}}", "value": value} for labels, value in samples.items()]
    return {"expr": expression, "eval_time": at, "exp_samples": expected}


STEADY, RARE, STILL = "0+30x60", "0+1x60", "500x60"
# What the engines export, and the alerts that this fires at any time in half an hour.
CASES = {
    "vLLM fails everything": ([vllm(500, STEADY)], [FAILING]),
    "SGLang fails everything": ([sglang(500, STEADY)], [FAILING]),
    "an embedding model fails": ([vllm(500, STEADY, handler="/v1/embeddings")], [FAILING]),
    "a ranking model fails": ([sglang(503, STEADY, endpoint="/v1/rerank")], [FAILING]),
    "one pod of four fails": (
        [vllm(500, STEADY), *(vllm(200, STEADY, pod=pod) for pod in "bcd")],
        [FAILING],
    ),
    "bad requests hide no failure": ([vllm(500, RARE), vllm(400, "0+3000x60")], [FAILING]),
    "probes hide no failure": (
        [
            sglang(500, RARE),
            sglang(200, STEADY, endpoint="/health", method="GET"),
            sglang(200, STEADY, endpoint="/tokenize"),
        ],
        [FAILING],
    ),
    "streams fail after their 200": ([vllm(200, STEADY), vllm_errors(STEADY)], [FAILING]),
    "an engine fails between restarts": ([vllm(500, "0+9x5 " * 10)], [FAILING]),
    "a monitor of one's own": ([vllm(500, STEADY, job="plainserve-engines-m")], [FAILING]),
    "another program fails": ([vllm(500, STEADY, job="shop")], []),
    "only bad requests": ([vllm(400, STEADY), sglang(404, STEADY), sglang(429, STEADY)], []),
    "a few failures": ([vllm(200, STEADY), vllm(500, RARE)], []),
    "a failure in both counters counts once": (
        [vllm(200, STEADY), vllm(500, RARE), vllm_errors(RARE)],
        [],
    ),
    "a burst of two minutes, and then no requests": ([vllm(500, "0x10 0+90x4 360x40")], []),
    "idle after old failures": ([vllm(500, STILL), sglang(500, STILL), *vllm_queue(0, 0)], []),
    "a restart resets the counters": (
        [vllm(200, "9000+30x20 0+30x39"), vllm(500, "500x20 0x39")],
        [],
    ),
    "probes fail while SGLang starts": (
        [sglang(503, STEADY, endpoint="/health_generate", method="GET")],
        [],
    ),
    "vLLM has a queue": (vllm_queue(3, 0), [OVERLOADED]),
    "an older vLLM has a queue": ([series("vllm:num_requests_waiting", "3x60")], [OVERLOADED]),
    "SGLang has a queue": ([series("sglang:num_queue_reqs", "3x60")], [OVERLOADED]),
    "llama.cpp has a queue in one pod": (
        [deferred("3x60"), deferred("0x60", pod="b")],
        [OVERLOADED],
    ),
    "vLLM refuses what it cannot queue": (
        [vllm(200, STEADY), vllm(503, STEADY), series("vllm:admission_rejections_total", STEADY)],
        [FAILING, OVERLOADED],
    ),
    "decode has a queue": (vllm_queue(3, 5, role="decode"), [OVERLOADED]),
    "decode waits for transfers": (vllm_queue(0, 5, role="decode"), []),
    "an older decode cannot tell": (
        [series("vllm:num_requests_waiting", "5x60", role="decode")],
        [],
    ),
    "a queue of eight minutes": ([deferred("0x10 9x16 0x30")], []),
    "pods take turns at short queues": (
        [deferred("1 0 " * 30), deferred("0 1 " * 30, pod="b")],
        [],
    ),
    "a pod leaves with its queue": ([deferred("0x10 9x14 stale")], []),
    "a full cache without a queue": (
        [series("vllm:kv_cache_usage_perc", "1x60"), *vllm_queue(0, 0)],
        [],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_which_alerts_fire(case, tmp_path):
    inputs, alerts = CASES[case]
    ever = 'group by (alertname) (max_over_time(ALERTS{alertstate="firing", name="m"}[1h]))'
    fired = gives(ever, {f'alertname="{alert}"': 1 for alert in alerts}, at="30m")
    check(tmp_path, inputs, promql_expr_test=[fired])


def alerting(name, at, *expected):
    return {"alertname": name, "eval_time": at, "exp_alerts": list(expected)}


def test_the_alert_for_failures_names_the_role_and_ends_with_them(tmp_path):
    inputs = [
        vllm(200, STEADY, role="prefill"),
        vllm(200, STEADY, role="decode", pod="b"),
        vllm(500, "0+10x20 200x39", role="decode", pod="b"),
    ]
    alert = {
        "exp_labels": {"severity": "critical", "namespace": "ml", "name": "m", "role": "decode"},
        "exp_annotations": {
            "summary": "ml/m fails 25% of its requests",
            "description": "For the errors: kubectl logs -n ml --all-containers --tail=100 "
            "-l modelserving.volcano.sh/name=m,modelserving.volcano.sh/role=decode",
        },
    }
    times = [alerting(FAILING, "5m"), alerting(FAILING, "6m", alert), alerting(FAILING, "12m")]
    check(tmp_path, inputs, alert_rule_test=times)


@pytest.mark.parametrize(
    ("usage", "fix"),
    [
        (0.97, "Its KV cache is full. Add replicas, or give the cache more memory."),
        (0.4, "Add replicas, or let the engine run more requests at once."),
    ],
)
def test_the_alert_for_overload_gives_the_fix_and_ends_with_the_queue(usage, fix, tmp_path):
    inputs = [
        series("sglang:num_queue_reqs", "0 4x29 0x10"),
        series("sglang:token_usage", f"{usage}x60"),
    ]
    alert = {
        "exp_labels": {"severity": "warning", "namespace": "ml", "name": "m", "role": "leader"},
        "exp_annotations": {
            "summary": "ml/m gets more requests than its role leader can run",
            "description": fix,
        },
    }
    times = [("10m",), ("11m", alert), ("16m",)]
    check(tmp_path, inputs, alert_rule_test=[alerting(OVERLOADED, *each) for each in times])


def first_tokens(engine, buckets):
    """In each 30 s, this many first tokens come within each bound."""
    name = f"{engine}:time_to_first_token_seconds_bucket"
    return [series(name, f"0+{count}x60", le=bound) for bound, count in buckets.items()]


def ready(name):
    groups = f'plainserve_serving_groups{{namespace="ml",name="{name}",state="ready"}}'
    return {"series": groups, "values": "1x60"}


def sglang_ranks(name, value):
    """Two data-parallel ranks of two pipeline stages each, with priority scheduling."""
    return [
        series(name, f"{value}x60", dp_rank=rank, pp_rank=stage, **priority)
        for rank in (0, 1)
        for stage in (0, 1)
        for priority in ({}, {"priority": 1})
    ]


REQUESTS = {',status="2xx"': 3, ',status="4xx"': 2, ',status="5xx"': 1}
FIRST_TOKEN = {',quantile="0.5"': 1, ',quantile="0.95"': 2}
BUCKETS = {"1.0": 50, "2.0": 95, "4.0": 100, "+Inf": 100}
# What an engine exports, and what each panel then shows. The other panels must be empty.
PANELS = {
    "vLLM": (
        [
            *(vllm(200, "0+90x60"), vllm(400, "0+60x60"), vllm(500, STEADY)),
            *first_tokens("vllm", BUCKETS),
            *vllm_queue(3, 1, engine=0),
            *vllm_queue(2, 1, engine=1),
            *(series("vllm:num_requests_running", "4x60", engine=rank) for rank in (0, 1)),
            series("vllm:kv_cache_usage_perc", "0.5x60", engine=0),
            series("vllm:kv_cache_usage_perc", "0.75x60", engine=1),
            *(series("vllm:generation_tokens_total", STEADY, engine=rank) for rank in (0, 1)),
            series("vllm:admission_rejections_total", STEADY),
        ],
        {
            "Requests": REQUESTS,
            "Failed requests": {"": 0.25},
            "Time to first token": FIRST_TOKEN,
            "Running requests": {"": 8},
            "Waiting requests": {"": 5},
            "KV cache in use": {"": 0.75},
            "Generated tokens per second": {"": 2},
            "Refused by the queue limit": {"": 1},
        },
    ),
    "SGLang": (
        [
            *(sglang(200, "0+90x60"), sglang(400, STEADY), sglang(404, STEADY)),
            sglang(503, STEADY),
            *first_tokens("sglang", BUCKETS),
            *sglang_ranks("sglang:num_running_reqs", 4),
            *sglang_ranks("sglang:num_queue_reqs", 3),
            series("sglang:token_usage", "0.5x60"),
            series("sglang:generation_tokens_total", STEADY),
        ],
        {
            "Requests": REQUESTS,
            "Failed requests": {"": 0.25},
            "Time to first token": FIRST_TOKEN,
            "Running requests": {"": 8},
            "Waiting requests": {"": 6},
            "KV cache in use": {"": 0.5},
            "Generated tokens per second": {"": 1},
        },
    ),
    "llama.cpp": (
        [
            *(series("llamacpp:requests_processing", "4x60", pod=pod) for pod in "ab"),
            *(deferred("1x60", pod=pod) for pod in "ab"),
            series("llamacpp:tokens_predicted_total", STEADY),
        ],
        {
            "Running requests": {"": 8},
            "Waiting requests": {"": 2},
            "Generated tokens per second": {"": 1},
        },
    ),
    "an idle vLLM": (
        [
            vllm(200, STILL),
            *first_tokens("vllm", dict.fromkeys(BUCKETS, 0)),
            series("vllm:num_requests_running", "0x60"),
        ],
        {"Requests": {',status="2xx"': 0}, "Running requests": {"": 0}},
    ),
}


@pytest.mark.parametrize("engine", PANELS)
def test_what_each_panel_shows(engine, tmp_path):
    inputs, shown = PANELS[engine]
    model = 'namespace="ml",serving="m",role="leader"'
    expected = {
        title: {model + more: value for more, value in values.items()}
        for title, values in shown.items()
    } | {"Ready models without engine metrics": {'namespace="ml",name="keyed"': 1}}
    queries = {
        panel["title"]: target["expr"].replace("$namespace", "ml").replace("$model", ".*")
        for panel in json.loads(prometheus.DASHBOARD.read_text())["panels"]
        for target in panel.get("targets", [])
        if prometheus.reads_engines(target["expr"])
    }
    assert expected.keys() <= queries.keys()
    # Rounding drops the metric's name, and the last digits of a rate.
    tests = [gives(f"round({q}, 1/1024)", expected.get(title, {})) for title, q in queries.items()]
    check(tmp_path, [*inputs, ready("m"), ready("keyed")], promql_expr_test=tests)


def test_the_plain_job_does_what_the_pod_monitor_does():
    monitor = prometheus.job_of((MONITORING / "engines/pod-monitor.yaml").read_text())
    plain = prometheus.plain_job()
    # The Operator names its jobs itself, so the PodMonitor has a step that sets the name.
    monitor["relabel_configs"].remove(
        {"action": "replace", "target_label": "job", "replacement": plain["job_name"]}
    )
    assert monitor | {"job_name": plain["job_name"], "scrape_interval": "30s"} == plain


class SimulatedSGLang(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            b'sglang:http_responses_total{endpoint="/v1/chat/completions",status_code="200"} 1\n'
            b'sglang:http_responses_total{endpoint="/v1/typo/completions",status_code="404"} 1\n'
            b'sglang:http_requests_total{endpoint="/typo"} 1\n'
            b"sglang:num_queue_reqs 3\n"
        )


def test_only_engines_are_scraped_and_a_clients_paths_make_no_series(tmp_path):
    engine = {
        "container_name": "engine",
        "container_port_number": "8000",
        "phase": "Running",
        "label_modelserving_volcano_sh_name": "m",
    }
    pods = {
        "serves": {},
        "sidecar": {"container_name": "runtime"},
        "sleeps": {"label_plainserve_io_sleeps": "true"},
        "trial": {"labelpresent_plainserve_io_trial_of": "true"},
        "evicted": {"phase": "Failed"},
    }
    job = prometheus.plain_job()
    del job["kubernetes_sd_configs"]
    with http.server.HTTPServer(("127.0.0.1", 0), SimulatedSGLang) as server:
        job["static_configs"] = [
            {
                "targets": [f"127.0.0.1:{server.server_port}"],
                "labels": {
                    f"__meta_kubernetes_pod_{key}": value
                    for key, value in (engine | own | {"name": name}).items()
                },
            }
            for name, own in pods.items()
        ]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with prometheus.scraping_engines(tmp_path, job) as query:
            # By the third scrape of one target, every other would have had its first.
            wait_until(lambda: query("count_over_time(up[1m]) >= 3"), "three scrapes")
            scraped, kept = query("up"), query('{__name__=~"sglang:.*"}')
        server.shutdown()
    assert [each["metric"]["pod"] for each in scraped] == ["serves"]
    assert sorted(each["metric"].get("endpoint", "") for each in kept) == [
        "",
        "/v1/chat/completions",
    ]
    assert not any("__tmp_known_path" in each["metric"] for each in kept)
