"""Evaluates the health checks of deploy/gitops, without Argo CD or Flux.

Argo CD's run in Lua 5.1, the version that it embeds. Flux's run in the API server, which has the
same CEL library: an admission policy refuses a marked dry run, with the verdict as its message.
"""

import json
import re
import subprocess

import yaml

from plainserve.api.kinds import WORKLOAD_GROUP
from plainserve.kube.errors import ApiError
from plainserve_localcluster.processes import wait_until
from tests.e2e.conftest import apply
from tests.support.upstream import REPO

_GITOPS = REPO / "deploy/gitops"
_MARK = {"evaluate": "flux-health"}


def _lua(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"[{_lua(k)}]={_lua(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(_lua, value)) + "}"
    return "nil" if value is None else json.dumps(value, ensure_ascii=False)


def argo_health(obj):
    """The status and the message."""
    scripts = yaml.safe_load((_GITOPS / "argocd-cm.yaml").read_text())["data"]
    script = scripts[f"resource.customizations.health.{WORKLOAD_GROUP}_{obj['kind']}"]
    program = f"""
        local function check() {script} end
        -- Argo CD leaves out most of the standard library unless it is told otherwise.
        setfenv(check, {{obj = {_lua(obj)}, ipairs = ipairs}})
        local health = check()
        print(health.status)
        print(health.message)
    """
    output = subprocess.check_output(["lua5.1", "-"], input=program, text=True)
    return tuple(output.splitlines())


def install_flux_checks():
    for check in yaml.safe_load((_GITOPS / "flux.yaml").read_text())["spec"]["healthCheckExprs"]:
        group, version = check["apiVersion"].split("/")
        plural = f"{check['kind'].lower()}s"
        # Flux's order. The macro gives `status` its name, as Flux does for each top-level field.
        verdict = f"""[object.status].map(status,
            status.observedGeneration != object.metadata.generation ? 'InProgress' :
            ({check["failed"]}) ? 'Failed' : ({check["current"]}) ? 'Current' : 'InProgress')[0]"""
        rule = {
            "apiGroups": [group],
            "apiVersions": [version],
            "resources": [plural],
            "operations": ["UPDATE"],
        }
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": plural}}
        policy = {
            "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": _MARK}},
            "validations": [{"expression": "false", "messageExpression": f"'health=' + {verdict}"}],
        }
        binding = {"policyName": plural, "validationActions": ["Deny"]}
        apply(
            head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
            head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
        )


def flux_health(model):
    def refusal():
        path = f"{model.kind.path(model.models.namespace, model.name)}?dryRun=All"
        try:
            model.models.cluster.request(
                "PATCH", path, {"metadata": {"labels": _MARK}}, "application/merge-patch+json"
            )
        except ApiError as error:
            return error.message
        return None

    message = wait_until(refusal, "the admission policy to take effect")
    verdict = re.search(r"health=(\w+)", message)
    assert verdict, message
    return verdict[1]
