"""What serving does to save writes and memory."""

import json

import pytest

from plainserve.api.status import Component, Copies, ModelStatus, ServingStatus
from plainserve_serving.controller.status_writer import is_significant_change
from plainserve_serving.spec.revisions import revision_of


@pytest.mark.parametrize(
    ("failed", "served", "news"), [(2, "v1", False), (3, "v1", True), (3, "", False)]
)
def test_of_the_counts_only_the_loss_of_the_last_group_is_news(failed, served, news):
    def status(count):
        components = {"leader": Component(latest_ready_revision=served)}
        return ServingStatus(
            components=components, model_status=ModelStatus(copies=Copies(3, count))
        )

    assert is_significant_change(status(1), status(failed)) is news


def test_models_share_the_scripts_in_their_templates():
    text = '[{"name": "a", "workerReplicas": 0, "entryTemplate": {"args": ["sleep 600"]}}]'
    first, second = (revision_of(json.loads(text)).roles["a"].entry for _ in "ab")
    assert first["args"][0] is second["args"][0]
