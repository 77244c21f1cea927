"""Reads a model's metadata and the size of its weights, as the downloader would choose them."""

import contextlib
import json
import re
from collections.abc import Sequence

from plainserve.api.meta import Json
from plainserve_agent.public import Cause, DownloadError, selection
from plainserve_cli.commands.fit.errors import FitError, NotCoveredError
from plainserve_cli.commands.fit.model.checkpoint import Checkpoint
from plainserve_cli.commands.fit.model.fields import Fields
from plainserve_cli.commands.fit.sizes import MIB
from plainserve_cli.commands.fit.sources.files import Files

CONFIG = "config.json"
_LONGEST_CONFIG = 4 * MIB
_LONGEST_INDEX = 64 * MIB
_INDEX_HEAD = 4096
_TOTAL_SIZE = re.compile(rb'"total_size"\s*:\s*([1-9][0-9]{0,14})\s*[,}]')
_LARGEST_MODEL = 10**15
# Each with its index and its files, in the order in which the engines prefer them.
_FORMATS = (
    ("model.safetensors.index.json", re.compile(r"(?!consolidated|adapter_)[^/]*\.safetensors")),
    ("consolidated.safetensors.index.json", re.compile(r"consolidated[^/]*\.safetensors")),
    ("pytorch_model.bin.index.json", re.compile(r"pytorch_model[^/]*\.bin")),
)
_SHARD = re.compile(r".*-[0-9]+-of-([0-9]+)\.\w+")
# An index may count an FP8 model's weights at two bytes, but is never this far above the files.
_MOST_OVERSTATED = 8


def gguf_files(paths: Sequence[str]) -> list[str]:
    return [p for p in paths if p.endswith(".gguf") and "mmproj" not in p.lower()]


def read_gguf(files: Files, paths: Sequence[str], globs: Sequence[str]) -> Checkpoint:
    from plainserve_cli.commands.fit.sources.gguf_header import read_keys  # it loads numpy

    try:
        wanted = selection.Wanted(globs, selection.GGUF, single_gguf=True)
        parts = gguf_files(selection.select(paths, wanted))
    except DownloadError as error:
        advice = "; choose one with modelFiles" if error.cause is Cause.AMBIGUOUS else ""
        raise FitError(f"{error}{advice}") from error
    size = sum(files.sizes(parts).values())
    return Checkpoint(read_keys(files, parts[0]), size, gguf_file=parts[0])


def read_transformers(files: Files, paths: Sequence[str]) -> Checkpoint:
    if CONFIG not in paths:
        if "params.json" in paths or gguf_files(paths):
            raise NotCoveredError(f"It has no {CONFIG}, and its own format is not estimated here.")
        raise FitError(f"it has no {CONFIG}")
    config = _read_json(files, CONFIG, _LONGEST_CONFIG)
    for index, pattern in _FORMATS:
        weights = list(filter(pattern.fullmatch, paths))
        if index in paths:
            return _with_index(files, config, index, weights)
        if weights:
            return _from_files(files, config, weights)
    raise FitError(f"it has neither weights nor a {_FORMATS[0][0]} that gives their size")


def _with_index(files: Files, config: Json, index: str, weights: list[str]) -> Checkpoint:
    """The files' sizes are right where an index is stale. But a folder may lack some or all of
    them, and a clone without Git LFS has only pointers."""
    stated = _TOTAL_SIZE.search(files.read(index, 0, _INDEX_HEAD))
    with contextlib.suppress(FitError):
        measured = _from_files(files, config, weights)
        if stated is None or measured.size * _MOST_OVERSTATED > int(stated[1]):
            return measured
    if stated:  # the rest of an index can run to megabytes
        return Checkpoint(config, int(stated[1]))
    metadata = Fields(_read_json(files, index, _LONGEST_INDEX), index).part("metadata")
    if "total_size" not in metadata.values:
        raise FitError(f"{index} has no metadata.total_size, and the weights are not all there")
    return Checkpoint(config, metadata.count("total_size", most=_LARGEST_MODEL))


def _from_files(files: Files, config: Json, weights: list[str]) -> Checkpoint:
    sets: dict[int, list[str]] = {}
    for path in weights:
        if shard := _SHARD.fullmatch(path):
            sets.setdefault(int(shard[1]), []).append(path)
    # A repository may have the same weights both whole and in shards, or sharded twice.
    whole = [paths for count, paths in sets.items() if len(paths) >= count]
    if not (whole if sets else weights):
        raise FitError("some of its shards are missing, and no index gives their size")
    sizes = files.sizes(whole[0] if whole else weights)
    largest, width = max(sizes, key=sizes.__getitem__), None
    if largest.endswith(".safetensors"):
        from plainserve_cli.commands.fit.sources.safetensors_header import stored_width

        width = stored_width(files, largest, sizes[largest])
    return Checkpoint(config, sum(sizes.values()), width)


def _read_json(files: Files, path: str, longest: int) -> Json:
    data = files.read(path, 0, longest + 1)
    if len(data) > longest:
        raise FitError(f"{path} is larger than the limit of {longest // MIB} MiB")
    try:
        # Python writes Infinity into some configs, and editors a byte-order mark. This takes both.
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FitError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise FitError(f"{path} must hold a JSON object")
    return value
