"""Decides which of a source's files make up the model. No I/O."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

import msgspec

from plainserve_agent.download.source import Cause, DownloadError

GGUF = "gguf"
# A file has the first format that matches its name.
_FORMATS = {
    "mistral": ("consolidated*.safetensors", "consolidated*.safetensors.index.json"),
    "safetensors": ("*.safetensors", "*.safetensors.index.json"),
    "pytorch": ("*.bin", "*.bin.index.json", "*.pth", "*.ckpt", "*model*.pt", "consolidated*.pt"),
    GGUF: ("*.gguf",),
    "onnx": ("*.onnx", "*.onnx_data", "*.onnx.data"),
    "other": ("*.h5", "*.h5.index.json", "*.msgpack", "*.msgpack.index.json", "*.ot", "*.tflite"),
}
PREFERENCE = ("safetensors", "mistral", "pytorch", GGUF, "onnx", "other")
_TORCH_WEIGHTS = ("*.safetensors", "*.bin", "*.pt", "*.pth")
_WEIGHTS = (
    *(pattern for patterns in _FORMATS.values() for pattern in patterns),
    *("*.pt", "*.tensors", "*.tensors-*", "*.engine", "*.plan", "*.nemo", "*.distcp", "*.pdparams"),
)
# What a tokenizer or a trainer saves under the endings of weights.
_NO_WEIGHTS = (
    *(".*", "*.json", "tokenizer*", "training_args*", "optimizer*", "scheduler*"),
    *("rng_state*", "scaler.pt"),
)
# The names under which libraries save a whole model, and not a head or an adapter for one.
_MAIN_WEIGHTS = re.compile(
    r"((diffusion_)?pytorch_|tf_|flax_|rust_)?model(\.\w+)?\.\w+|consolidated.*|.+-\d+-of-\d+\.\w+"
)
# A model whose parts are in folders of their own lists them in one of these.
_LISTS_OF_PARTS = ("model_index.json", "modules.json", "*.index.json")
_DOCUMENTATION = (".git*", "*.md", "*.png", "*.jpg", "*.pdf", "license*", "notice*")
# Folders in which repositories keep the same weights for other programs.
_EXPORTS = ("original", "onnx", "openvino", "coreml", "metal")
# What a downloader keeps in its folder. A bucket has them where a cache was uploaded as it was.
_BOOKKEEPING = (".lock", ".cache", ".plainserve")
# llama.cpp takes none of these for a model: an importance matrix, and the kinds of draft.
_GGUF_COMPANIONS = ("*imatrix*", "*mtp-*", "*eagle3-*", "*dflash-*", "*dspark-*")
_GGUF_PART = re.compile(r"(?P<stem>.+)-(?P<part>\d{5})-of-(?P<parts>\d{5})\.gguf")
_GGUF_BITS = re.compile(r"[-.][a-z_]*(\d+)\w*(-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)
_SHARD = re.compile(r"(.+)-\d{5}-of-(\d{5,6})\.(safetensors|bin)")
_MAX_NAMED = 8


class Wanted(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which files the user asks for. Its JSON names the selection in a folder's record."""

    globs: Sequence[str] = ()
    weight_format: str = PREFERENCE[0]
    """Preferred where there are no globs."""
    single_gguf: bool = False
    allow_no_weights: bool = False
    files: Sequence[str] = ()
    """Those that the engine's flags name, the model first."""
    projector: bool = False
    strict_format: bool = False


def select(paths: Iterable[str], wanted: Wanted) -> list[str]:
    """The files to fetch. Raises DownloadError unless they can be a whole model."""
    offered = _without_bookkeeping(paths)
    if not offered:
        raise DownloadError(Cause.NOT_FOUND, "it has no files")
    named = _named_files(offered, wanted.files)
    if wanted.globs:
        chosen = _matching(offered, wanted.globs)
    elif named and not wanted.single_gguf:
        chosen = [path for path in offered if not (is_weights(path) or _format_of(path))]
    else:
        chosen = _one_format(offered, wanted)
    if not (wanted.allow_no_weights or named or any(map(is_weights, chosen))):
        matching = f" that match {', '.join(wanted.globs)}" if wanted.globs else ""
        has = listed(list(filter(is_weights, offered)) or offered)
        raise DownloadError(Cause.FILES_MISSING, f"it has no weights{matching}, only {has}")
    chosen = sorted({*_for_llama_cpp(offered, chosen, named, wanted), *named})
    for path in chosen:
        if "\0" in path or {"", ".", ".."} & set(path.split("/")):
            raise DownloadError(Cause.OTHER, f"the file name {path!r} leads out of the folder")
    if wanted.strict_format:
        _check_torch_weights(chosen)
    _check_gguf_parts(chosen)
    _check_shards(chosen)
    return chosen


def identifying(paths: Iterable[str], globs: Sequence[str] = ()) -> list[str]:
    """The files whose change makes it another model, whichever engine reads them."""
    offered = _without_bookkeeping(paths)
    matched = _matching(offered, globs) if globs else offered
    return [path for path in matched if not _has_name(path, _DOCUMENTATION)]


def without_side_folders(paths: Sequence[str]) -> list[str]:
    """A folder with neither weights nor a config, such as one of results, is no part of a model."""
    parts = (path for path in paths if is_weights(path) or _has_name(path, ["*config*.json"]))
    folders = {"", *(path.rpartition("/")[0] for path in parts)}
    return [path for path in paths if path.rpartition("/")[0] in folders]


def is_weights(path: str) -> bool:
    return _has_name(path, _WEIGHTS) and not _has_name(path, _NO_WEIGHTS)


def check_index(index: str, shards: Iterable[str], chosen: Collection[str]) -> None:
    """An index that names none of the chosen files is a leftover, unless it lies at the top
    and the only weights are extras, such as a head."""
    named = {str(PurePosixPath(index).parent / shard) for shard in shards}
    missing = sorted(named.difference(chosen))
    weights = list(filter(is_weights, chosen))
    only_extras = weights and not any(map(_is_main, weights))
    is_leftover = len(missing) == len(named) and not (only_extras and "/" not in index)
    if missing and not is_leftover:
        raise DownloadError(Cause.FILES_MISSING, f"{index} also needs {listed(missing)}")


def listed(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
    return ", ".join(paths[:_MAX_NAMED]) + more


def _without_bookkeeping(paths: Iterable[str]) -> list[str]:
    return sorted(path for path in paths if path.partition("/")[0] not in _BOOKKEEPING)


def _has_name(path: str, patterns: Iterable[str]) -> bool:
    name = path.rpartition("/")[2].lower()
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _format_of(path: str) -> str:
    return next((name for name, patterns in _FORMATS.items() if _has_name(path, patterns)), "")


def _is_main(path: str) -> bool:
    name = PurePosixPath(path).name.lower()
    return is_weights(path) and (name.endswith(".gguf") or bool(_MAIN_WEIGHTS.fullmatch(name)))


def _matching(offered: Sequence[str], globs: Sequence[str]) -> list[str]:
    return _with_parts(offered, (p for p in offered if any(fnmatchcase(p, g) for g in globs)))


def _with_parts(offered: Sequence[str], paths: Iterable[str]) -> list[str]:
    """One part of a split GGUF stands for all of them."""
    models = set(map(_first_part, paths))
    return [path for path in offered if _first_part(path) in models]


def _named_files(offered: Sequence[str], files: Sequence[str]) -> list[str]:
    paths = [str(PurePosixPath(file)) for file in files]
    if missing := [path for path in paths if path not in offered]:
        has = listed(list(filter(is_weights, offered)) or offered)
        raise DownloadError(Cause.FILES_MISSING, f"it has no {listed(missing)}, only {has}")
    return list(dict.fromkeys([*paths, *_with_parts(offered, paths)]))


def _one_format(offered: Sequence[str], wanted: Wanted) -> list[str]:
    """Each folder keeps its best format, since a model's parts may differ in what they have."""
    preference = (wanted.weight_format, *PREFERENCE)
    weights = defaultdict[PurePosixPath, list[str]](list)
    for path in filter(_format_of, filter(is_weights, offered)):
        weights[PurePosixPath(path).parent].append(path)
    kept = {folder: _formats_to_keep(paths, preference) for folder, paths in weights.items()}
    main = min(set().union(*kept.values()), key=preference.index, default="")

    def belongs(path: str) -> bool:
        weight_format, folder = _format_of(path), PurePosixPath(path).parent
        if PurePosixPath() in kept and path.partition("/")[0] in _EXPORTS:
            return False
        if GGUF in (main, weight_format):
            return weight_format in ("", main)
        return not weight_format or weight_format in kept.get(folder, ())

    return list(filter(belongs, offered))


def _formats_to_keep(weights: Sequence[str], preference: Sequence[str]) -> set[str]:
    """The best format. If that has only an extra, such as a head, also that of the main weights."""
    best = min(map(_format_of, weights), key=preference.index)
    stems = {PurePosixPath(path).stem for path in weights if _format_of(path) == best}
    rivals = [path for path in weights if _has_name(path, _TORCH_WEIGHTS)]
    main = [p for p in weights if _is_main(p) and (_format_of(p) == best or p in rivals)]
    main = main or [path for path in rivals if PurePosixPath(path).stem not in stems]
    return {best, min(map(_format_of, main), key=preference.index, default=best)}


def _first_part(path: str) -> str:
    split = _GGUF_PART.fullmatch(path)
    return f"{split['stem']}-00001-of-{split['parts']}.gguf" if split else path


def _for_llama_cpp(
    offered: Sequence[str], chosen: Sequence[str], named: Sequence[str], wanted: Wanted
) -> Sequence[str]:
    """Narrows the GGUF files down to one model and one projector, where that is asked for."""
    model = next(iter(named), "")
    if wanted.single_gguf:
        model = _single_gguf([path for path in chosen if path not in named])
        chosen = [
            path
            for path in chosen
            if not path.endswith(".gguf") or _is_projector(path) or _first_part(path) == model
        ]
    if wanted.projector and model:
        projector = _best_projector(chosen, model) or _best_projector(offered, model)
        chosen = [*(p for p in chosen if not _is_projector(p)), *filter(None, [projector])]
    return chosen


def _is_projector(path: str) -> bool:
    return _has_name(path, ["*mmproj*.gguf"])


def _single_gguf(chosen: Sequence[str]) -> str:
    files = {_first_part(p) for p in chosen if p.endswith(".gguf") and not _is_projector(p)}
    # Some models have such a word in their own name.
    models = sorted([path for path in files if not _has_name(path, _GGUF_COMPANIONS)] or files)
    if not models:
        has = listed(list(filter(is_weights, chosen)) or chosen)
        raise DownloadError(Cause.FILES_MISSING, f"llama.cpp needs a GGUF file, not {has}")
    if len(models) > 1:
        raise DownloadError(Cause.AMBIGUOUS, f"it has several GGUF models: {listed(models)}")
    return models[0]


def _best_projector(paths: Sequence[str], model: str) -> str:
    """As llama.cpp picks it: nearest to the model's folder, and then to its bits per weight."""
    folders = list(PurePosixPath(model).parents)

    def bits(path: str) -> int:
        return int(found[1]) if (found := _GGUF_BITS.search(path)) else 0

    def distance(path: str) -> tuple[int, int]:
        return folders.index(PurePosixPath(path).parent), abs(bits(path) - bits(model))

    projectors = (p for p in paths if _is_projector(p) and PurePosixPath(p).parent in folders)
    return min(projectors, key=distance, default="")


def _check_torch_weights(chosen: Sequence[str]) -> None:
    has_parts = any("/" not in path and _has_name(path, _LISTS_OF_PARTS) for path in chosen)
    weights = list(filter(is_weights, chosen))
    if not any(_has_name(p, _TORCH_WEIGHTS) and (has_parts or "/" not in p) for p in weights):
        problem = "the engine needs safetensors or PyTorch weights at the top of the model"
        raise DownloadError(Cause.FILES_MISSING, f"{problem}, not {listed(weights or chosen)}")


def _check_gguf_parts(chosen: Collection[str]) -> None:
    for first in sorted(set(map(_first_part, chosen))):
        if split := _GGUF_PART.fullmatch(first):
            numbers = range(1, int(split["parts"]) + 1)
            parts = {f"{split['stem']}-{n:05}-of-{split['parts']}.gguf" for n in numbers}
            if missing := sorted(parts.difference(chosen)):
                raise DownloadError(Cause.FILES_MISSING, f"its split GGUF lacks {listed(missing)}")


def _check_shards(chosen: Collection[str]) -> None:
    """An upload that is under way has no index yet. Where there is one, `check_index` decides,
    since some published models have fewer shards than their names say."""
    if any(path.endswith(".index.json") for path in chosen):
        return
    shards = Counter(shard.groups() for path in chosen if (shard := _SHARD.fullmatch(path)))
    for (stem, total, _), found in shards.items():
        if found < int(total):
            problem = f"it has only {found} of the {int(total)} shards of {stem}"
            raise DownloadError(Cause.FILES_MISSING, problem)
