"""The Helm chart, real Helm, and a way to compare what it renders with kustomize's output."""

import functools
import itertools
import json
import os
import subprocess

import yaml

from plainserve_localcluster import binaries
from tests.support.upstream import REPO

CHART = REPO / "charts/plainserve"
HOME = "plainserve-system"
REPOSITORY = "localhost/plainserve"
HELM_4, HELM_3 = "4.2.0", "3.18.5"


@functools.cache
def program(version=HELM_4):
    return binaries.install([f"kubernetes-helm=={version}"]) / "helm"


def helm(*arguments, values=None, version=HELM_4, kubeconfig=os.devnull):
    """With `values`, even empty ones, it is given those and an image."""
    command = [program(version), *arguments, "--namespace", HOME, "--kubeconfig", kubeconfig]
    if values is not None:
        values = values | {"image": {"repository": REPOSITORY} | values.get("image", {})}
        command += ["--values", "-"]
    return subprocess.run(
        command, input=json.dumps(values), capture_output=True, text=True, check=False
    )


def output(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def render(**values):
    return by_name(output(helm("template", "plainserve", CHART, values=values)))


def by_name(manifests):
    """By kind, namespace and name."""
    objects = list(filter(None, yaml.load_all(manifests, yaml.CSafeLoader)))
    named = {
        (each["kind"], each["metadata"].get("namespace", ""), each["metadata"]["name"]): each
        for each in objects
    }
    assert len(named) == len(objects)
    return named


def permissions(rules):
    """Each single thing that the rules allow, however they are grouped."""
    fields = ("apiGroups", "resources", "verbs", "resourceNames")
    return {
        each for rule in rules for each in itertools.product(*(rule.get(f, [""]) for f in fields))
    }


def pod_of(objects, service):
    return objects["Deployment", HOME, f"plainserve-{service}"]["spec"]["template"]["spec"]


def variables(pod):
    return {each["name"]: each["value"] for each in pod["containers"][0]["env"]}
