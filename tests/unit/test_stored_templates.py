"""Which changes make a model give up the templates that an earlier release made for it."""

import pytest

from plainserve.api.kinds import ModelServing
from plainserve.api.status import FailureInfo, ModelStatus, ServingStatus
from plainserve_booster.conversion import v1_pods
from plainserve_booster.conversion.children import templates_of
from plainserve_booster.conversion.model import Images
from plainserve_booster.conversion.validation import read_model
from plainserve_booster.revisions import stored_templates
from tests.support.conversion import WITH_HELPER, owner_of
from tests.support.manifests import booster, worker

OWNER = owner_of(booster("m"))
ON_CLAIM = {"modelURI": "pvc://c/m", "cacheURI": "pvc://c"}
LIMITED = {"name": "downloader", "resources": {"limits": {"memory": "1Gi"}}}


def patched(**pod_spec):
    return booster("m", worker(podTemplate={"spec": pod_spec}), **ON_CLAIM)


def first_releases(manifest):
    model = read_model(OWNER, manifest["spec"], Images())
    return stored_templates.StoredTemplates(
        model.spec, "", "", templates_of(OWNER, model, Images(), v1_pods.pod_template)
    )


@pytest.mark.parametrize(
    ("manifest", "images", "stays"),
    [
        (
            booster("m", worker(type="Server", podTemplate={}), replicas=9, **ON_CLAIM),
            WITH_HELPER,
            True,
        ),
        (booster("m", **ON_CLAIM), Images(helper="h", helper_pull_secret="s"), True),
        # This release would generate the same pods before and after each of these.
        (patched(shareProcessNamespace=True), WITH_HELPER, False),
        (patched(initContainers=[LIMITED]), WITH_HELPER, False),
        (booster("m", **ON_CLAIM), Images("another"), False),
    ],
)
def test_what_would_change_the_kept_pods_counts_as_an_edit(manifest, images, stays):
    before = first_releases(booster("m", **ON_CLAIM))
    model = read_model(OWNER, manifest["spec"], images)
    assert (stored_templates.choose(OWNER, model, images, [before], None) == before) is stays


def test_an_image_of_the_users_that_cannot_be_pulled_is_no_lost_helper():
    before = first_releases(patched(initContainers=[{"name": "own", "image": "i", "command": []}]))
    failure = FailureInfo("ImagePullFailed", container="own")
    status = ServingStatus(model_status=ModelStatus(available=False, last_failure_info=failure))
    assert not stored_templates.helper_is_gone(
        before.templates, ModelServing(OWNER.metadata, status=status)
    )


@pytest.mark.parametrize(
    ("config", "stays"),
    [
        ({"max-model-len": 4096}, True),
        ({"max_model_len": "4096"}, True),
        ({"max_model_len": 4096, "seed": None}, True),
        ({"max_model_len": 2048}, False),
    ],
)
def test_another_spelling_of_the_same_flags_is_no_edit(config, stays):
    before = first_releases(booster("m", worker(config={"max_model_len": 4096})))
    model = read_model(OWNER, booster("m", worker(config=config))["spec"], WITH_HELPER)
    assert (stored_templates.choose(OWNER, model, WITH_HELPER, [before], None) == before) is stays
