"""What the API server answers is read by its form, and is asked again while it is a refusal."""

import json

import pytest

from plainserve.api import kinds
from plainserve.api.meta import Object
from plainserve.kube.errors import ApiError
from plainserve_localcluster.processes import wait_until
from tests.support.manifests import image, role, serving, template
from tests.support.rollouts import versions

LIMIT_RANGE = kinds.Kind("v1", "LimitRange", "limitranges", Object)
TOO_MUCH = "must be less than or equal to memory limit of 32Mi"


def needing_64mi(version=1):
    leader = role(version=version)
    leader["entryTemplate"]["spec"]["containers"][0]["resources"] = {"requests": {"memory": "64Mi"}}
    return leader


def limit_memory(stack):
    def is_in_force():
        pod = {"metadata": {"name": "probe"}} | template()
        made = stack.cluster.create(kinds.POD, stack.namespace, pod, "&dryRun=All")
        return made["spec"]["containers"][0]["resources"]

    limits = [{"type": "Container", "default": {"memory": "32Mi"}}]
    manifest = {"metadata": {"name": "small"}, "spec": {"limits": limits}}
    stack.cluster.create(LIMIT_RANGE, stack.namespace, manifest)
    wait_until(is_in_force, "the LimitRange")


def test_a_spec_that_the_cluster_made_invalid_runs_once_the_cluster_allows_it(own_stack):
    stack = own_stack
    (edited,) = stack.create_ready(serving("edited"))
    limit_memory(stack)
    edited.set("template/roles/0", needing_64mi(version=2))
    new = [stack.create(serving(name, needing_64mi())) for name in ("new", "webhook-bot")]
    for model in (edited, *new):
        model.wait_reason("InvalidSpec", TOO_MUCH)
    assert list(versions(edited.pods()).values()) == [1]

    stack.delete(LIMIT_RANGE, "small")
    for model in (edited, *new):
        model.wait_ready(90)
    assert edited.only_pod()["spec"]["containers"][0]["image"] == image(version=2)


def answer(code, message):
    return ApiError(json.dumps({"code": code, "message": message}).encode())


@pytest.mark.parametrize(
    ("code", "message", "invalid"),
    [
        (422, 'Pod "webhook-bot-0" is invalid: spec.containers[0].image: Required value', True),
        (
            422,
            'Pod "m" is invalid: spec.hostname: Invalid value: "admission webhook \\"a\\""',
            True,
        ),
        (422, 'Pod "m" is invalid: spec.hostname: Invalid value: "MyAdmissionPolicy"', True),
        (404, 'pods "webhook-triage-0" not found', False),
        (409, 'Operation cannot be fulfilled on pods "webhook-triage-0": it was modified', False),
    ],
)
def test_a_users_words_do_not_make_an_answer_a_webhooks(code, message, invalid):
    error = answer(code, message)
    assert (error.invalid, error.refused) == (invalid, invalid)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (400, 'admission webhook "a.example.com" denied the request: no'),
        (409, 'admission webhook "a.example.com" denied the request without explanation'),
        (400, 'admission webhook "a.example.com" does not support dry run'),
        (500, 'Internal error occurred: failed calling webhook "a.example.com": timeout'),
        (422, "pods \"m\" is forbidden: ValidatingAdmissionPolicy 'p' denied request: no"),
        (422, "pods \"m\" is forbidden: policy 'p' with binding 'b' denied request: no"),
    ],
)
def test_an_admission_plugins_answer_is_a_refusal_whatever_its_code(code, message):
    error = answer(code, message)
    assert (error.invalid, error.refused) == (False, True)
