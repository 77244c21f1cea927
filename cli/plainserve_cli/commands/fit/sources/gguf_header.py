"""Reads the keys of a GGUF file, from as few bytes as it can.

The gguf package gives the format's constants. Its reader wants the whole file on disk, and takes
seconds over the tokenizer, which is also megabytes that need not be fetched.
"""

import struct
from typing import Any

from gguf.constants import GGUF_MAGIC, GGUFValueType, Keys
from gguf.gguf_reader import READER_SUPPORTED_VERSIONS, GGUFReader

from plainserve.api.meta import Json
from plainserve_cli.commands.fit.errors import FitError
from plainserve_cli.commands.fit.model.fields import MOST_LAYERS
from plainserve_cli.commands.fit.sizes import MIB
from plainserve_cli.commands.fit.sources.files import Files

_FIRST_READ = 64 * 1024
_LONGEST_HEADER = 64 * MIB
# What struct calls each of the format's types of number.
_CODES = {
    kind: {"l": "q", "L": "Q"}.get(code := numpy_type(0).dtype.char, code)
    for kind, numpy_type in GGUFReader.gguf_scalar_to_np.items()
}


def read_keys(files: Files, path: str) -> Json:
    """Long lists are left out. The tokenizer's gives the key `vocab_size`."""
    cursor = _Cursor(files, path)
    if cursor.number("I") != GGUF_MAGIC:
        raise FitError(f"{path} is not a GGUF file")
    if (version := cursor.number("I")) not in READER_SUPPORTED_VERSIONS:
        raise FitError(f"{path} has GGUF version {version}, which is not supported")
    _tensors, count = cursor.number("Q"), cursor.number("Q")
    keys: Json = {}
    for _ in range(count):
        key, kind = cursor.text(), cursor.number("I")
        if kind != GGUFValueType.ARRAY:
            keys[key] = cursor.value(kind)
            continue
        kind, length = cursor.number("I"), cursor.number("Q")
        if key == Keys.Tokenizer.LIST:
            architecture = keys.get(Keys.General.ARCHITECTURE)
            keys.setdefault(Keys.LLM.VOCAB_SIZE.format(arch=architecture), length)
            # Converters write the tokenizer last.
            if Keys.Attention.HEAD_COUNT.format(arch=architecture) in keys:
                break
        cursor.check_length(length)
        items = [cursor.value(kind) for _ in range(length)]
        keys |= {key: items} if length <= MOST_LAYERS else {}
    return keys


class _Cursor:
    def __init__(self, files: Files, path: str) -> None:
        self._files, self._path = files, path
        self._data, self._offset = b"", 0

    def value(self, kind: GGUFValueType) -> object:
        if kind == GGUFValueType.STRING:
            return self.text()
        if kind not in _CODES:
            raise FitError(f"{self._path} has a value of the type {kind}, which is not supported")
        return self.number(_CODES[kind])

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self._take(struct.calcsize(f"<{code}")))[0]

    def text(self) -> str:
        return self._take(self.number("Q")).decode(errors="replace")

    def check_length(self, length: int) -> None:
        if self._offset + length > _LONGEST_HEADER:
            raise FitError(
                f"{self._path} has a damaged header, of over {_LONGEST_HEADER // MIB} MiB"
            )

    def _take(self, length: int) -> bytes:
        self.check_length(length)
        end, have = self._offset + length, len(self._data)
        if end > have:
            self._data += self._files.read(self._path, have, max(end - have, have, _FIRST_READ))
            if end > len(self._data):
                raise FitError(f"{self._path} ends within its header")
        taken, self._offset = self._data[self._offset : end], end
        return taken
