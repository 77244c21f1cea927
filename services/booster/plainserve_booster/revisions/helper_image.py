"""Keeps stored templates usable when the helper image that they name is no longer the present one.

The ModelServing lists the former images, and serving swaps them in each new pod. Where even that
leaves a model unable to pull its helper, the model gets new templates.
"""

import contextlib
from collections.abc import Iterable, Iterator

import msgspec

from plainserve.api import labels
from plainserve.api.kinds import ModelServing
from plainserve.api.labels import HelperImage
from plainserve.api.meta import Json
from plainserve.api.reasons import Reason
from plainserve.validation.structure import child_of
from plainserve_booster.conversion.children import Templates
from plainserve_booster.conversion.model import ROLES, Images
from plainserve_booster.revisions.stored_templates import (
    MALFORMED,
    StoredTemplates,
    init_containers,
)

_DOWNLOADER = "downloader"


def helper_annotation(history: Iterable[StoredTemplates], images: Images) -> Json:
    """For the ModelServing. Empty if no template names another helper image than the present."""
    ours: set[tuple[str, str]] = set()
    theirs: set[tuple[str, str]] = set()
    for stored in history:
        with contextlib.suppress(*MALFORMED):
            for step, is_helper in _steps(stored):
                (ours if is_helper else theirs).add((step["name"], step["image"]))
    former = tuple(sorted(step for step in ours - theirs if step[1] != images.helper))
    if not (images.helper and former):
        return {}
    helper = HelperImage(images.helper, former, images.helper_pull_secret)
    return {labels.HELPER_IMAGE: msgspec.json.encode(helper).decode()}


def cannot_pull_helper(templates: Templates, serving: ModelServing | None) -> bool:
    """Nothing serves, because the helper image cannot be pulled. New templates then harm nobody."""
    status = serving.status.model_status if serving else None
    failure = status.last_failure_info if status and not status.available else None
    if failure is None or failure.reason != Reason.IMAGE_PULL_FAILED:
        return False
    return any(
        step["name"] == failure.container and runs_helper(step)
        for step in init_containers(templates)
    )


def helper_images(stored: StoredTemplates) -> set[str]:
    return {step["image"] for step, is_helper in _steps(stored) if is_helper}


def runs_helper(step: Json) -> bool:
    return "".join(step.get("command") or ()).startswith("plainserve-")


def _steps(stored: StoredTemplates) -> Iterator[tuple[Json, bool]]:
    """Each init container, and whether its image is one that we put there as the helper."""
    for worker in child_of(stored.spec.get("backend"), "workers") or ():
        patches = child_of(child_of(worker.get("podTemplate"), "spec"), "initContainers") or ()
        chosen = {
            patch.get("name") for patch in patches if patch.get("image") or patch.get("command")
        }
        # The steps before and after a download take what is written for the downloader.
        chose_downloader = any(name.endswith(_DOWNLOADER) for name in chosen)
        role = ROLES.get(worker.get("type", "").lower(), "")
        for step in init_containers({role: stored.templates[role]}):
            name = step["name"]
            is_theirs = name in chosen or (chose_downloader and name.endswith(_DOWNLOADER))
            yield step, runs_helper(step) and not is_theirs
