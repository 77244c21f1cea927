"""Finds the files of the model that a worker loads, and reads each model once."""

import glob
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from plainserve_cli.commands.fit.errors import FitError, NotCoveredError
from plainserve_cli.commands.fit.estimate.assess import LLAMA_CPP
from plainserve_cli.commands.fit.model.checkpoint import Checkpoint
from plainserve_cli.commands.fit.questions import Question
from plainserve_cli.commands.fit.sources import checkpoints
from plainserve_cli.commands.fit.sources.files import Files, Folder

HUB = "hf://"
_REPOSITORY = re.compile(r"\w[-.\w]*/\w[-.\w]*")


class Models:
    """With a folder, every model is the one in it, and nothing is fetched."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._listed: dict[object, tuple[Files, list[str]]] = {}
        self._read: dict[object, Checkpoint] = {}

    def gguf_only(self, uri: str) -> list[str]:
        """The model's GGUF files, if it has no other weights."""
        try:
            _, paths = self._list(uri, {})
        except FitError as error:
            raise FitError(f"{self._folder or uri}: {error}") from error
        others = any(path.endswith((".safetensors", ".index.json", ".bin")) for path in paths)
        return [] if others else checkpoints.gguf_files(paths)

    def read(self, question: Question) -> Checkpoint:
        flags, uri = question.deployment.flags, question.model_uri
        chosen = flags.first_text(flags.name_in_use("model", "model-path", "m"))
        globs: Sequence[str] | None = None
        if question.deployment.engine == LLAMA_CPP:
            globs = (glob.escape(chosen),) if chosen else tuple(question.model_files)
            if chosen.startswith("/"):
                uri, globs = chosen, (f"*{glob.escape(Path(chosen).name)}",)
        elif chosen:  # the engine loads that, and not what the downloader fetched
            uri = f"{HUB}{chosen}" if _REPOSITORY.fullmatch(chosen) else chosen
        try:
            files, paths = self._list(uri, question.hub_variables)
            if (files, globs) not in self._read:
                self._read[files, globs] = (
                    checkpoints.read_transformers(files, paths)
                    if globs is None
                    else checkpoints.read_gguf(files, paths, globs)
                )
        except FitError as error:
            raise FitError(f"{self._folder or uri}: {error}") from error
        return self._read[files, globs]

    def _list(self, uri: str, variables: Mapping[str, str]) -> tuple[Files, list[str]]:
        key = self._folder or (uri, variables.get("HF_ENDPOINT"), variables.get("HF_REVISION"))
        if key not in self._listed:
            files = Folder(self._folder) if self._folder else _on_hub(uri, variables)
            self._listed[key] = files, files.paths()
        return self._listed[key]


def _on_hub(uri: str, variables: Mapping[str, str]) -> Files:
    if not uri.startswith(HUB):
        raise NotCoveredError(f"Only {HUB} models are fetched; pass --model-dir for this one.")
    from plainserve_cli.commands.fit.sources.hub_files import HubFiles  # its client is slow to load

    return HubFiles(uri.removeprefix(HUB).strip("/"), variables)
