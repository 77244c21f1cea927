"""The alert rules by themselves. test_operations/ runs them in a real Prometheus."""

import re
import subprocess
from pathlib import Path

import yaml

from plainserve.api.reasons import Reason
from tests.e2e.prometheus import ALERTS, MONITORING
from tests.support.upstream import REPO

CASES = Path(__file__).parent / "alert_cases.yaml"
GROUPS = yaml.safe_load(ALERTS.read_text())["groups"]


def promtool(*arguments):
    return subprocess.run(["promtool", *arguments], capture_output=True, text=True, check=False)


def test_promtool_accepts_the_rules():
    result = promtool("check", "rules", "--lint-fatal", ALERTS)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_rules_pass_their_cases():
    result = promtool("test", "rules", CASES)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_case_and_is_documented():
    names = {rule["alert"] for group in GROUPS for rule in group["rules"] if "alert" in rule}
    cases = CASES.read_text() + CASES.with_name("test_engine_rules.py").read_text()
    for text in (cases, (REPO / "docs/reference/alerts.md").read_text()):
        assert set(re.findall(r"Plainserve\w+", text)) == names


def test_the_recorded_series_are_those_that_are_documented():
    names = {rule["record"] for group in GROUPS for rule in group["rules"] if "record" in rule}
    text = (REPO / "docs/reference/metrics.md").read_text()
    assert set(re.findall(r"plainserve:\w+:\w+", text)) == names


def test_every_reason_of_a_model_that_is_down_pages_unless_it_is_a_wait(tmp_path):
    series = (f'plainserve_serving_blocked{{name="{r}",reason="{r}"}}' for r in Reason)
    case = {
        "interval": "1m",
        "input_series": [{"series": each, "values": "1+0x2"} for each in series],
        "promql_expr_test": [
            {
                "expr": 'count(ALERTS{alertname="PlainserveModelDown",alertstate="firing"})',
                "eval_time": "2m",
                "exp_samples": [{"labels": "{}", "value": len(Reason)}],
            }
        ],
    }
    cases = tmp_path / "cases.yaml"
    cases.write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [case]}))
    result = promtool("test", "rules", cases)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_operators_copy_is_up_to_date(tmp_path):
    subprocess.run([MONITORING / "operator/generate", tmp_path / "rule.yaml"], check=True)
    committed = (MONITORING / "operator/prometheus-rule.yaml").read_text()
    assert committed == (tmp_path / "rule.yaml").read_text(), "run operator/generate"
    assert yaml.safe_load(committed)["spec"] == {"groups": GROUPS}
