"""What an edit has changed, in the user's terms, and the Events that tell of it."""

import json
import re
from itertools import pairwise

import pytest

from plainserve.api.meta import Object, ObjectMeta
from plainserve.api.revisions import with_restarted_at
from plainserve.api.status import (
    Condition,
    FailureInfo,
    FieldChange,
    ModelStatus,
    Rollback,
    Status,
    Update,
)
from plainserve.changes import booster_differences, bounded, revision_changes
from plainserve.changes.events import update_events
from plainserve.service.proto_conversion import status_from_proto, status_to_proto
from tests.support.manifests import booster, disaggregated, role, worker

SECRET = "Zq7xW2pLm9Kd"


def of_boosters(before, after, **options):
    return bounded(booster_differences(before["spec"], after["spec"], **options))


def configured(**config):
    return booster("m", worker(config=config))


def with_env(**values):
    return booster("m", env=[{"name": name, "value": value} for name, value in values.items()])


def renamed(backend_name):
    return {"spec": {"backend": booster("m")["spec"]["backend"] | {"name": backend_name}}}


def pod(**spec):
    return [role() | {"entryTemplate": {"spec": spec}}]


def engine(**container):
    return pod(containers=[{"name": "engine", "image": "i"} | container])


@pytest.mark.parametrize(
    ("before", "after", "lines"),
    [
        (
            configured(**{"ctx-size": 2048}),
            configured(ctx_size=4096),
            ["config.ctx-size: 2048 → 4096"],
        ),
        (configured(ctx_size=2048, jinja=True), configured(ctx_size="2048", jinja="true"), []),
        (
            configured(a=1),
            configured(b={"c": [1, 2]}, d=""),
            ["config.a: 1 → (unset)", "config.b.c: (unset) → [1,2]", 'config.d: (unset) → ""'],
        ),
        (booster("m"), booster("m", worker(type="Server", replicas=3, pods=1), replicas=2), []),
        (booster("m"), renamed("c"), ["backend.name: b → c"]),
        (booster("m"), booster("m", restartedAt="2026"), ["a restart at 2026"]),
        (booster("m"), booster("m", restartedAt="never"), []),
        (booster("m", restartedAt="2026"), booster("m"), ["restartedAt: 2026 → (unset)"]),
        (with_env(B="1"), with_env(A="debug", B="1"), ["env.A: (unset) → debug"]),
        (
            booster("m"),
            booster("m", envFrom=[{"secretRef": {"name": "hf-token"}}]),
            ["envFrom[0].secretRef.name: (unset) → hf-token"],
        ),
        (
            disaggregated("m"),
            disaggregated("m", decode={"resources": {"limits": {"nvidia.com/gpu": 2}}}),
            ["decode.resources.limits[nvidia.com/gpu]: (unset) → 2"],
        ),
        (
            configured(max_tokens=1, tokenizer="org/a"),
            configured(max_tokens=2, tokenizer="org/b"),
            ["config.max-tokens: 1 → 2", "config.tokenizer: org/a → org/b"],
        ),
    ],
)
def test_a_model_boosters_changes_are_in_its_own_terms(before, after, lines):
    assert of_boosters(before, after).lines() == lines


def test_settings_that_replace_no_pod_are_listed_only_on_request():
    before, after = booster("m"), booster("m", rolloutStrategy={"trial": False})
    assert of_boosters(before, after).lines() == []
    assert of_boosters(before, after, settings=True).lines() == [
        "rolloutStrategy.trial: (unset) → false"
    ]


@pytest.mark.parametrize(
    ("before", "after", "lines"),
    [
        (engine(), engine(image="j"), ["containers.engine.image: i → j"]),
        (
            engine(args=["m", "-c", "1", "--seed", "-1"]),
            engine(args=["m", "--jinja", "-c=2", "--seed", "-1"]),
            [
                "containers.engine.args[-c]: 1 → 2",
                "containers.engine.args[--jinja]: (unset) → (set)",
            ],
        ),
        (
            engine(args=["--a", "--b"]),
            engine(args=["--b", "--a"]),
            ["containers.engine.args: --a --b → --b --a"],
        ),
        (
            *(pod(initContainers=[{"name": "fetch-token", "image": tag}]) for tag in "ab"),
            ["initContainers.fetch-token.image: a → b"],
        ),
        (
            *(pod(volumes=[{"name": "config", "secret": {"secretName": n}}]) for n in "ab"),
            ["volumes.config.secret.secretName: a → b"],
        ),
        (engine(), with_restarted_at(engine(), "2026"), ["a restart at 2026"]),
        (
            [role("a"), role("b", workers=1)],
            [role("a"), role("b", workers=2)],
            ["b.workerReplicas: 1 → 2"],
        ),
        ([role("a"), role("b")], [role("b"), role("a")], ['roles: ["a","b"] → ["b","a"]']),
    ],
)
def test_a_model_servings_lists_are_matched_by_name_and_by_flag(before, after, lines):
    assert revision_changes(before, after).lines() == lines


def test_a_long_script_shows_the_part_that_has_changed():
    before, after = (engine(args=["echo start; " * 50 + f"serve --len {n}"]) for n in (1, 2))
    (change,) = revision_changes(before, after).listed
    assert (change.before, change.after) == ("...serve --len 1", "...serve --len 2")


@pytest.mark.parametrize(
    "build",
    [
        lambda secret: with_env(HF_TOKEN=secret),
        lambda secret: with_env(ANYTHING=secret),
        lambda secret: with_env(PROXY=f"http://me:{secret}@localhost:1"),
        lambda secret: with_env(MIRROR=f"http://localhost/models?x={secret}"),
        lambda secret: configured(api_key=secret),
        lambda secret: configured(api_key=[secret, "other"]),
        lambda secret: configured(loader={"credentials": {"first": secret}}),
        lambda secret: configured(loaders=[{"name": "a", "password": secret}]),
        lambda secret: configured(extra=json.dumps({"hf_token": secret})),
        lambda secret: configured(extra=json.dumps({"auth": {"a": {"b": "}"}, "c": secret}})),
        lambda secret: configured(volumes={"credentials": {"first": secret}}),
        lambda secret: configured(headers=[{"key": "Authorization", "value": secret}]),
        lambda secret: configured(hft=secret),
        lambda secret: configured(api_kye=secret),
        lambda secret: engine(args=["-hft", secret]),
        lambda secret: engine(args=["--hf-tokn", secret]),
        lambda secret: engine(args=[f"serve --api-kye {secret} --port 1"]),
        lambda secret: booster("m", modelURI=f"s3://key:{secret}@bucket/model"),
        lambda secret: engine(args=["--api-key", secret]),
        lambda secret: engine(args=[f"--hf-token={secret}"]),
        lambda secret: engine(args=["--api-key", f"--{secret}"]),
        lambda secret: engine(command=["redis-cli", "-a", secret]),
        lambda secret: engine(command=["redis-cli"], args=["-a", secret]),
        lambda secret: engine(command=["sh", "-c", f"HF_TOKEN={secret} serve"]),
        lambda secret: engine(env=[{"name": "A", "value": secret}, {"name": "A", "value": "b"}]),
        lambda secret: engine(
            readinessProbe={"httpGet": {"httpHeaders": [{"name": "X-Own", "value": secret}]}}
        ),
    ],
)
def test_a_changed_secret_is_listed_without_its_values(build):
    before, after = build(SECRET + "1"), build(SECRET + "2")
    compare = revision_changes if isinstance(before, list) else of_boosters
    empty = engine() if isinstance(before, list) else booster("m")
    for changes in (compare(before, after), compare(empty, after), compare(before, empty)):
        assert changes.listed
        assert SECRET not in str(changes)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (configured(api_key=SECRET), configured(key=SECRET)),
        (with_env(HF_TOKEN="swordfish"), with_env(HUB="swordfish")),
        (configured(a="b"), configured(a={"env": [{"name": "C", "value": SECRET}]})),
    ],
)
def test_a_secret_stays_hidden_when_its_name_or_its_place_changes(before, after):
    for changes in (of_boosters(before, after), of_boosters(after, before)):
        assert len(changes.listed) == 2
        assert not re.search(f"{SECRET}|swordfish", str(changes))


def test_the_list_and_its_values_are_bounded_and_harmless():
    flags = {f"f{number:02}\x1b[2J": "x\n\x1b]0;title\x07" * 500 for number in range(50)}
    changes = of_boosters(configured(), configured(**flags))
    assert (len(changes.listed), changes.unlisted) == (20, 30)
    assert all(line.isprintable() and len(line) < 160 for line in changes.lines())
    assert changes.line().endswith("...; and 48 more")


CHANGES = (FieldChange("config.a", "1", "2"), FieldChange("config.b", None, ""))
CHANGED = "Changed: config.a: 1 → 2"


def status(step=None, detail="", to="new", **model):
    update = None if step is None else Update("old", to, step, detail, CHANGES[:1])
    return Status(model_status=ModelStatus(update=update, **model))


def events(*statuses):
    pairs = pairwise(statuses)
    return [tuple(event) for pair in pairs for event in update_events(*pair)]


def test_each_turn_of_an_update_has_one_event():
    down = status("InPlace", "It will be down.")
    back = status("", rollback=Rollback("new", "old", failure=FailureInfo(message="It crashed.")))
    assert events(status(), status("Trial"), status("Surge"), down, down, back, back, status()) == [
        ("Normal", "UpdateStarted", f"Updating from revision old to new. {CHANGED}"),
        ("Warning", "ReplacingInPlace", f"It will be down. {CHANGED}"),
        ("Warning", "RolledBack", f"Revision new was rolled back to old. It crashed. {CHANGED}"),
    ]


def test_each_failed_trial_has_one_warning_in_which_the_changes_fit():
    first, second = status("", "No such flag."), status("", "x" * 1024, to="newer")
    one, two = events(status("Trial"), first, first, second)
    assert one == ("Warning", "TrialFailed", f"No such flag. {CHANGED}")
    assert (len(two[2].encode()), two[2].endswith(CHANGED)) == (1024, True)


def test_a_failed_trial_has_its_warning_where_the_crd_drops_the_update():
    failed = Status(conditions=(Condition("Available", "False", "TrialFailed", "No such flag."),))
    assert events(Status(), failed, failed) == [("Warning", "TrialFailed", "No such flag.")]


def test_an_absent_value_and_an_empty_one_differ_after_grpc():
    sent = Status(model_status=ModelStatus(update=Update("a", "b", "Trial", "d", CHANGES, 3)))
    message = status_to_proto("ModelServing", Object(ObjectMeta()), sent, ready=False)
    assert status_from_proto(message).update == sent.update
