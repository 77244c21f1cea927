"""Whatever ModelBooster is drawn, it is refused at its own field or the API server takes it all."""

import random
from collections import Counter

import pytest

from plainserve.api import kinds
from plainserve.api.meta import Object
from plainserve.kube.errors import ApiError
from plainserve.validation import pod_template
from plainserve.validation.structure import child_of
from plainserve.validation.violation import InvalidSpecError
from plainserve_booster.public import read_model, trace
from plainserve_cli.commands.render.output import group_objects
from plainserve_cli.files.preview import Settings, preview
from plainserve_serving.failures import rejections
from tests.support.conversion import NO_SIDECAR, WITH_HELPER, WITH_SIDECAR, owner_of
from tests.support.random_boosters import RUNTIME_CLASS, Draw

BOOSTERS = 600
PODS = 800
TRIED = {kind.name: kind for kind in (kinds.MODEL_SERVING, kinds.SERVICE, kinds.POD)}
RUNTIME_CLASSES = kinds.Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", Object)


@pytest.fixture(scope="module")
def refusal(plane):
    """Tries an object in a dry run, and gives the API server's error, if any."""
    runtime_class = {"metadata": {"name": RUNTIME_CLASS}, "handler": "runc"}
    plane.cluster.create(RUNTIME_CLASSES, "", runtime_class)

    def attempt(kind, manifest):
        try:
            plane.cluster.create(kind, "default", manifest, "&dryRun=All")
        except ApiError as error:
            return error
        return None

    return attempt


def is_in_spec(path, manifest):
    """The field is there, or the object is there that lacks it. `config` may be absent too."""
    holder = manifest
    for step in path[:-2] if path[-2:-1] == ("config",) else path[:-1]:
        holder = child_of(holder, step)
    return holder is not None


def telling_objects(result):
    """The children, and of each template the last pod, whose name is the longest."""
    last = {}
    for obj in group_objects(result.serving, result.spec):
        labels = obj["metadata"]["labels"]
        role, entry = (labels.get(f"modelserving.volcano.sh/{key}") for key in ("role", "entry"))
        last[obj["kind"], role, entry] = obj
    return [obj for obj in (*result.children, *last.values()) if obj["kind"] in TRIED]


def traced(error, pod, manifest, images, serving_spec):
    """What the booster reports once serving has had this error."""
    roles, labels = serving_spec["template"]["roles"], pod["metadata"]["labels"]
    index = [role["name"] for role in roles].index(labels["modelserving.volcano.sh/role"])
    field = "entryTemplate" if "modelserving.volcano.sh/entry" in labels else "workerTemplate"
    model = read_model(owner_of(manifest), manifest["spec"], images)
    path = ("spec", "template", "roles", index, field)
    found = rejections.violations(error, roles[index][field], path)
    return [trace(violation, model, images, serving_spec) for violation in found]


def outcome(seed, refusal):
    draw = Draw(random.Random(seed), mistakes=(0, 0.01, 0.03, 0.1)[seed % 4])
    manifest = kinds.MODEL_BOOSTER.manifest(**draw.booster())
    if seed % 8 == 0:
        draw.spoil(manifest["spec"])
    images = draw.pick([NO_SIDECAR, WITH_SIDECAR, WITH_HELPER])
    try:
        result = preview("ModelBooster", manifest, Settings(images, "volcano", 20_000, "default"))
    except InvalidSpecError as error:
        result = error
    if isinstance(result, InvalidSpecError):
        assert [v for v in result.violations if not is_in_spec(v.path, manifest)] == []
        return "refused"
    assert refusal(kinds.MODEL_BOOSTER, manifest) is None
    for obj in telling_objects(result):
        if error := refusal(TRIED[obj["kind"]], obj):
            # Only a podTemplate can hold what nothing but the API server knows to be wrong.
            assert obj["kind"] == "Pod", error
            for violation in traced(error, obj, manifest, images, result.children[0]["spec"]):
                assert violation.path[4:5] == ("podTemplate",), violation
                assert "of the ModelServing" not in violation.problem, violation
            return "refused by the server"
    return "accepted"


def test_a_booster_is_refused_at_its_own_field_or_yields_valid_children(refusal):
    outcomes = Counter()
    for seed in range(BOOSTERS):
        try:
            outcomes[outcome(seed, refusal)] += 1
        except Exception as error:
            error.add_note(f"with the seed {seed}")
            raise
    assert outcomes["accepted"] > BOOSTERS / 4, outcomes
    assert outcomes["refused"] > BOOSTERS / 4, outcomes
    assert outcomes["refused by the server"], outcomes


def test_our_rules_for_pods_refuse_just_what_the_api_server_refuses(refusal):
    verdicts, disagreements = Counter(), []
    for seed in range(PODS):
        draw, container, spec = Draw(random.Random(seed), 0.1), {"name": "c", "image": "i"}, {}
        holder, field, make = [
            (container, "env", draw.env),
            (container, "envFrom", draw.env_from),
            (container, "resources", draw.resources),
            (spec, "tolerations", draw.tolerations),
            (spec, "affinity", draw.affinity),
        ][seed % 5]
        holder[field] = make()
        pod = kinds.POD.manifest({"name": "p"}, spec=spec | {"containers": [container]})
        ours = pod_template.check_shape(pod, ()) or [
            *pod_template.check_values(pod, ()),
            *pod_template.check_whole(pod, ()),
        ]
        theirs = refusal(kinds.POD, pod)
        verdicts[field, bool(theirs)] += 1
        if bool(ours) != bool(theirs):
            disagreements.append(f"{seed}: {holder[field]}: {ours or theirs}")
    assert not disagreements, "\n".join(disagreements)
    assert len(verdicts) == 10, verdicts
