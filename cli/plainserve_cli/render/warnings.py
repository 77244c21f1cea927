"""What may run today, and so is not refused, but is likely to fail."""

import re
from collections.abc import Iterator

from plainserve.api.checks.violation import Violation, quoted
from plainserve_booster.public import Model

# No tag, a channel, or one of llama.cpp's variants without its build, such as server-cuda13.
_FLOATING_TAG = re.compile(r"|latest(-.*)?|nightly|main|dev|(server|full)(?!.*-b[0-9]+$)(-.*)?")


def warnings_for(model: Model) -> Iterator[Violation]:
    for worker in model.workers:
        image = worker.spec["image"]
        tag = image.rpartition("/")[2].partition(":")[2]
        if "@" not in image and _FLOATING_TAG.fullmatch(tag):
            problem = f"{quoted(image)} changes over time, and a new build may refuse these flags"
            yield Violation((*worker.path, "image"), f"{problem}; name a version")
        names = [model.backend["modelURI"], *model.backend.get("modelFiles", ())]
        names += map(worker.config.first_text, ("model", "load-format", "quantization"))
        if model.engine.needs_gguf_plugin and any(name.lower().endswith("gguf") for name in names):
            problem = f"{model.engine.title}'s official image cannot load GGUF"
            yield Violation(worker.path, f"{problem}; use backend.type LlamaCpp")
