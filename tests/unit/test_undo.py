"""The spec that `plainserve undo` writes, and whom it warns of."""

import json
from dataclasses import replace

import msgspec
import pytest

from plainserve.adapters.modelserving import ModelServingWorkload
from plainserve.api import labels
from plainserve.api.kinds import ControllerRevision, ModelServing
from plainserve.api.meta import EPOCH, ObjectMeta
from plainserve.api.updates import Outcome, UpdateRecord
from plainserve_cli.commands.undo.appliers import revert_warnings
from plainserve_cli.commands.undo.specs import plan_undo
from plainserve_cli.exits import CommandError
from plainserve_cli.reports.revisions import History, KeptRevision
from plainserve_serving.public import read_spec
from plainserve_serving.spec.last_valid import record_of
from tests.support.manifests import role, serving


def kept(manifest, annotations=None):
    """As earlier releases stored it, with no outcome."""
    spec = read_spec("m", manifest["spec"])
    notes = record_of(spec) if annotations is None else annotations
    stored = ControllerRevision(ObjectMeta(annotations=notes))
    return KeptRevision(spec.revision.name, spec.revision.data, stored, None)


def with_defaults(manifest):
    """As the API server stores it."""
    manifest["spec"]["recoveryPolicy"] = "RoleRecreate"
    manifest["spec"]["template"]["restartGracePeriodSeconds"] = 0
    return manifest


def planned(present, revisions, to, **status):
    model = msgspec.json.decode(json.dumps(present | {"status": status}), type=ModelServing)
    return plan_undo(ModelServingWorkload(model), History(revisions, {}), to)


def undone(present, former):
    """In the middle of the update from `former`."""
    newest = kept(present)
    status = {"currentRevision": former.name, "updateRevision": newest.name}
    spec = planned(present, [newest, former], None, **status).spec
    assert read_spec("m", spec).revision.name == former.name
    return spec


def test_a_removed_role_comes_back_with_its_count_and_the_others_keep_theirs():
    former = serving("m", role("a", replicas=1), role("b", replicas=2), restartedAt="then")
    present = serving("m", role("a", replicas=5), replicas=3, rolloutStrategy={"trial": False})
    spec = undone(present, kept(former))
    assert spec["template"]["roles"] == [role("a", replicas=5), role("b", replicas=2)]
    assert (spec["replicas"], spec["restartedAt"], "rolloutStrategy" in spec) == (3, "then", False)


def test_a_revision_that_has_only_its_templates_takes_the_present_settings():
    present = serving("m", role(version=2, replicas=4), recoveryPolicy="None", restartedAt="now")
    spec = undone(present, kept(serving("m"), annotations={}))
    assert (
        spec == serving("m", role(replicas=4), recoveryPolicy="None", restartedAt="never")["spec"]
    )


def test_the_scheduler_that_serving_picked_is_not_written_as_the_users_choice():
    present = serving("m", role(version=2))
    del present["spec"]["schedulerName"]
    assert "schedulerName" not in undone(present, kept(serving("m")))


@pytest.mark.parametrize("outcome", [Outcome.ROLLING_OUT, Outcome.ROLLED_BACK])
def test_an_undo_of_a_failed_fix_passes_over_the_edit_that_it_was_to_fix(outcome):
    good, bad, fix = (serving("m", role(version=version)) for version in (1, 2, 3))
    served = replace(kept(good), record=UpdateRecord(Outcome.GOOD, EPOCH))
    failing = replace(kept(bad), record=UpdateRecord(outcome, EPOCH, served.name))
    stopped = UpdateRecord(Outcome.TRIAL_FAILED, EPOCH, served.name, restored_revision=failing.name)
    revisions = [replace(kept(fix), record=stopped), failing, served]
    assert planned(fix, revisions, None).revision.name == served.name


def test_an_edit_whose_revision_is_not_stored_yet_is_the_one_that_is_undone():
    first, second, edit = (with_defaults(serving("m", role(version=n))) for n in (1, 2, 3))
    served = [replace(kept(m), record=UpdateRecord(Outcome.GOOD, EPOCH)) for m in (second, first)]
    assert planned(edit, served, None).revision.name == served[0].name
    assert planned(second, served, None).revision.name == served[1].name


def test_an_edit_that_lists_no_change_is_undone_too():
    def with_resources(resources):
        manifest = with_defaults(serving("m"))
        (engine,) = manifest["spec"]["template"]["roles"][0]["entryTemplate"]["spec"]["containers"]
        engine["resources"] = resources
        return manifest

    former = kept(with_resources({}))
    present = with_resources({"limits": {}})
    undo = planned(present, [kept(present), former], former.name)
    assert (undo.changes.listed, undo.is_needed) == ((), True)
    assert not planned(with_resources({}), [former], former.name).is_needed


def test_an_invalid_replica_count_is_not_passed_off_as_undone():
    former, present = kept(serving("m")), with_defaults(serving("m", replicas=10**6))
    refused = {"type": "Available", "status": "False", "reason": "InvalidSpec"}
    with pytest.raises(CommandError, match="has the same invalid spec"):
        planned(present, [former], former.name, conditions=[refused])


def test_a_null_in_the_present_template_is_an_absent_field():
    present = serving("m", role(version=2))
    present["spec"]["template"]["roles"][0]["entryTemplate"]["metadata"] = None
    assert undone(present, kept(serving("m")))["template"]["roles"] == [role()]


@pytest.mark.parametrize("text", ["[", "[]", '{"template": 1}'])
def test_a_spoilt_record_is_named(text):
    with pytest.raises(CommandError, match="is not kept, or cannot be read"):
        undone(serving("m", role(version=2)), kept(serving("m"), {labels.ACCEPTED_SPEC: text}))


@pytest.mark.parametrize(
    ("marks", "manager", "opening"),
    [
        ({"argocd.argoproj.io/instance": "app"}, "", "Argo CD manages"),
        ({}, "argocd-controller", "Argo CD manages"),
        ({"app.kubernetes.io/instance": "app"}, "", "if Argo CD manages"),
        ({"kustomize.toolkit.fluxcd.io/name": "apps"}, "", "Flux manages"),
        (
            {"helm.toolkit.fluxcd.io/name": "r", "meta.helm.sh/release-name": "r"},
            "",
            "Flux manages",
        ),
        ({"meta.helm.sh/release-name": "r", "app.kubernetes.io/instance": "r"}, "", "Helm manages"),
        ({"team": "a"}, "kubectl", None),
    ],
)
def test_whatever_would_revert_the_undo_is_named(marks, manager, opening):
    warnings = revert_warnings(ObjectMeta(labels=marks), [{"manager": manager}])
    assert [w.partition(" this model")[0] for w in warnings] == ([opening] if opening else [])
