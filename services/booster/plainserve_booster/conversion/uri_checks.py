"""The rules for modelURI and cacheURI, beyond their schemes, and for the model's revision."""

import posixpath
from collections.abc import Iterator

from plainserve.api.meta import Json
from plainserve.engines.config import EngineConfig
from plainserve.validation import formats
from plainserve.validation.violation import Violation, quoted
from plainserve_booster.conversion.model import BACKEND
from plainserve_booster.conversion.pods import SHARED_MEMORY
from plainserve_booster.conversion.storage import (
    MODELS,
    REVISION_VARIABLES,
    location,
    revision_in,
    scheme,
)

_PVC = "pvc://"


def check_uris(backend: Json) -> Iterator[Violation]:
    model_uri, cache_uri = backend.get("modelURI"), backend.get("cacheURI")
    cache_problem = cache_uri and (_text_problem(cache_uri) or _cache_problem(cache_uri))
    if cache_problem:
        yield Violation((*BACKEND, "cacheURI"), f"{cache_problem}, not {quoted(cache_uri)}")
    if not model_uri:
        return
    yield from _check_revisions(backend, scheme(model_uri))
    problem = _text_problem(model_uri)
    cache_reported = cache_problem or ("cacheURI" in backend and cache_uri is None)
    if not problem and model_uri.startswith("file://") and not model_uri.startswith("file:///"):
        problem = "must have an absolute path, such as file:///models/qwen"
    if not problem and model_uri.startswith(_PVC) and not cache_reported:
        if not cache_uri or cache_uri.startswith(_PVC):
            problem = _claim_problem(model_uri, location(cache_uri or ""))
        else:
            yield Violation(
                (*BACKEND, "cacheURI"),
                "must be left out, or be pvc://<claim>, when the model is on that claim",
            )
    if problem:
        yield Violation((*BACKEND, "modelURI"), f"{problem}, not {quoted(model_uri)}")


def _check_revisions(backend: Json, source: str) -> Iterator[Violation]:
    """All pods of a model serve one commit, which the downloader fetches."""
    named = []
    for worker, path in formats.items(backend.get("workers"), (*BACKEND, "workers")):
        config = EngineConfig(worker["config"] if isinstance(worker.get("config"), dict) else None)
        if revision := revision_in(config):
            named.append(revision)
            path = (*path, "config", config.written["revision"])
            if source not in REVISION_VARIABLES and revision != "main":
                problem = f"must be left out, since a {source}:// model has no revisions"
                yield Violation(path, f"{problem}; name the version's own path in modelURI")
            elif revision != named[0]:
                problem = f"must be the other worker's, {quoted(named[0])}"
                yield Violation(path, f"{problem}, not {quoted(revision)}")


def _text_problem(uri: str) -> str:
    if not uri.isprintable() or uri != uri.rstrip():
        return "must have no control characters and no space at its end"
    return "" if location(uri) else "must have a location after its scheme"


def _cache_problem(uri: str) -> str:
    place = location(uri)
    if uri.startswith(_PVC):
        if not formats.OBJECT_NAME.fits(place):
            return "must name one claim, with no path after it, such as pvc://model-cache"
    elif ".." in place.split("/") or posixpath.normpath(f"/{place}") in ("/", SHARED_MEMORY):
        return f"must name a directory other than / and {SHARED_MEMORY}, without '..'"
    if posixpath.normpath(f"/{place}") == MODELS:
        return f"must not be mounted at {MODELS}, where the engine finds its model"
    return ""


def _claim_problem(model_uri: str, cache_claim: str) -> str:
    claim, *inside = location(model_uri).split("/")
    if cache_claim and (claim != cache_claim or ".." in inside):
        example = f"{_PVC}{cache_claim}/my-model"
        return f"must be on the claim of cacheURI and have no '..', such as {example}"
    if not formats.OBJECT_NAME.fits(claim) or ".." in inside:
        return f"must name a claim and a path without '..', such as {_PVC}models/qwen"
    return ""
