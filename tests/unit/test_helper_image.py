"""Which containers of a stored template take the present helper image, and its pull secret."""

import pytest

from plainserve.api import labels
from plainserve.api.meta import Object, ObjectMeta
from plainserve_booster.conversion.children import templates_of
from plainserve_booster.conversion.model import Images
from plainserve_booster.conversion.validation import read_model
from plainserve_booster.revisions.former_helpers import helper_annotation
from plainserve_booster.revisions.stored_templates import StoredTemplates
from plainserve_serving.manifests.helper_image import with_present_helper
from tests.support.conversion import owner_of
from tests.support.manifests import booster, worker

OLD, NEW = Images(helper="old"), Images(helper="new")


def stored_and_new(then, now, **pod_spec):
    manifest = booster("m", worker(podTemplate={"spec": pod_spec}))
    model = read_model(owner_of(manifest), manifest["spec"], then)
    kept = StoredTemplates(model.spec, "", "", templates_of(owner_of(manifest), model, then))
    serving = Object(ObjectMeta(annotations=helper_annotation([kept], now)))
    stored = kept.templates["leader"]["entryTemplate"]["spec"]
    return stored, with_present_helper(serving, stored)


@pytest.mark.parametrize(
    ("step", "images"),
    [
        ({"name": "downloader", "workingDir": "/"}, {"new"}),
        ({"name": "downloader", "image": "old", "command": ["plainserve-download"]}, None),
        ({"name": "m-model-downloader", "image": "own", "command": ["plainserve-download"]}, None),
        ({"name": "own", "image": "old", "command": ["plainserve-download"]}, {"old", "new"}),
    ],
)
def test_an_image_that_the_user_chose_stays(step, images):
    stored, new = stored_and_new(OLD, NEW, initContainers=[step])
    assert {s["image"] for s in new["initContainers"]} == images if images else new == stored


def test_a_new_pull_secret_joins_the_pods_own_but_never_displaces_the_accounts():
    private = Images(helper="new", helper_pull_secret="ours")
    _, new = stored_and_new(OLD, private, imagePullSecrets=[{"name": "theirs"}])
    assert new["imagePullSecrets"] == [{"name": "theirs"}, {"name": "ours"}]
    stored, new = stored_and_new(OLD, private)
    assert new == stored


def test_nothing_changes_without_a_helper_or_with_a_garbled_note():
    stored, new = stored_and_new(OLD, Images())
    garbled = Object(ObjectMeta(annotations={labels.HELPER_IMAGE: "[1"}))
    assert new == stored == with_present_helper(garbled, stored)
