"""The CRDs and the services agree on each case of one table."""

import pytest

from plainserve.kube.errors import ApiError
from plainserve.validation.violation import format_path
from tests.support.conversion import violations
from tests.support.models import KINDS
from tests.support.spec_cases import ACCEPTED, REFUSED


def refused_at_apply(plane, manifest):
    """The paths that the API server names. A rule on the whole object names one in its text."""
    try:
        plane.cluster.create(KINDS[manifest["kind"]], "default", manifest, "&dryRun=All")
    except ApiError as error:
        named = {c.field for c in error.causes if c.field.startswith(("spec", "metadata"))}
        return named or {"metadata.name" if "metadata.name must" in error.message else str(error)}
    return set()


@pytest.mark.parametrize("manifest", ACCEPTED.values(), ids=ACCEPTED)
def test_both_layers_accept(plane, manifest):
    assert refused_at_apply(plane, manifest) == set()
    assert violations(manifest) == []


@pytest.mark.parametrize("case", REFUSED.values(), ids=REFUSED)
def test_both_layers_refuse_at_the_users_field(plane, case):
    (violation,) = violations(case.manifest)
    assert format_path(violation.path) == case.path
    assert case.words in violation.problem
    assert refused_at_apply(plane, case.manifest) == ({case.at_apply} - {""})
