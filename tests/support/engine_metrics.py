"""Compares the series that the recording rules read with those that an engine really exports."""

import os
import re
import subprocess
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.upstream import REPO

RULES = REPO / "deploy/monitoring/prometheus/alerts.yaml"
# Prometheus adds these.
_TARGET_LABELS = ("job", "role")


def exported(venv, folder, output, **env):
    """The samples that the metrics_process.py in `folder` makes in an engine's venv."""
    command = [Path(venv) / "bin/python", folder / "metrics_process.py", output]
    subprocess.run(command, env=os.environ | {"HF_HUB_OFFLINE": "1"} | env, check=True)
    families = text_string_to_metric_families(output.read_text())
    return [sample for family in families for sample in family.samples]


def read_by_rules(samples, names):
    """For each metric of the rules whose name fits `names`, the values that they select."""
    groups = yaml.safe_load(RULES.read_text())["groups"]
    text = " ".join(rule["expr"] for group in groups for rule in group["rules"])
    return {
        name: [s.value for s in samples if s.name == name and _fits(s.labels, matchers)]
        for name, matchers in re.findall(rf"(?<![\w:])({names})\{{([^}}]*)\}}", text)
    }


def _fits(labels, matchers):
    return all(
        re.fullmatch(value if is_pattern else re.escape(value), labels.get(label, ""))
        for label, is_pattern, value in re.findall(r'(\w+)!?=(~?)"([^"]*)"', matchers)
        if label not in _TARGET_LABELS
    )
