"""llama.cpp's server.

The tables hold the exceptions in the parser of its build 9222; `make e2e` tests them against it.
"""

import posixpath
from collections.abc import Iterator
from typing import Any

from plainserve.api.checks.violation import Violation
from plainserve.api.meta import Json
from plainserve_agent import scripts
from plainserve_booster.engines.config import EngineConfig, as_switch, as_text, switched_off
from plainserve_booster.engines.engine import Endpoint, Engine, Launch, Worker, literal

_MODEL = ("model", "m")
# A relative path in these is one in the model's folder, whose name the user cannot know.
_MODEL_FILES = (*_MODEL, "mmproj", "mm", "model-draft", "spec-draft-model", "md")
# These take a word where other switches take nothing. YAML reads a bare `on` as true.
_ON_OR_OFF = {"flash-attn", "fa", "fit", "log-colors", "reasoning", "rea"}
# Switches that also have a --no- form. Any other is off unless it is given.
_NEGATABLE = {
    *("cache-idle-slots", "cache-prompt", "cont-batching", "context-shift", "direct-io", "escape"),
    *("jinja", "kv-offload", "kv-unified", "log-prefix", "log-timestamps", "mmap", "mmproj-auto"),
    *("mmproj-offload", "models-autoload", "op-offload", "perf", "prefill-assistant", "repack"),
    *("skip-chat-parsing", "slots", "ui", "ui-mcp-proxy", "warmup", "webui", "webui-mcp-proxy"),
}
# The short names that people use, which take one dash.
_SHORT = {
    *("a", "b", "c", "cb", "cmoe", "cram", "ctk", "ctv", "dev", "fa", "kvu", "lv", "m", "md"),
    *("mg", "mm", "n", "ncmoe", "ngl", "ngld", "np", "ot", "rea", "s", "sm", "t", "tb", "to"),
    *("ts", "ub", "v"),
}
_REPEATED = {"dry-sequence-breaker", "logit-bias", "reverse-prompt"}
_SEPARATORS = {"samplers": ";"}
_TEXT = {"alias", "a", "api-key"}


class LlamaCpp(Engine):
    """It serves one GGUF model from one pod."""

    name, title = "llamacpp", "llama.cpp"
    request_gauges = ("llamacpp:requests_processing", "llamacpp:requests_deferred")
    step_counters = (
        "llamacpp:n_decode_total",
        "llamacpp:prompt_tokens_total",
        "llamacpp:tokens_predicted_total",
    )
    name_flags = ("alias", "a")

    def command(self, launch: Launch) -> Json:
        config = launch.worker.config
        values: Json = {"host": launch.any_address, "port": config.port, "metrics": True}
        values |= config.values
        if not self.served_name(config):
            values[config.name_in_use(*self.name_flags)] = launch.served_name
        for name in values.keys() & _MODEL_FILES:
            values[name] = posixpath.join(launch.model_path, as_text(values[name]))
        location = values.pop(config.name_in_use(*_MODEL), launch.model_path)
        start = scripts.command("llama-server", location, "\t".join(launch.model_files))
        arguments = (argument for name in sorted(values) for argument in _flag(name, values[name]))
        return {"command": literal(start), "args": literal(arguments)}

    def check(self, worker: Worker) -> Iterator[Violation]:
        if worker.pods > 1:
            problem = "must be 1, since llama.cpp runs in one pod; for more copies, raise replicas"
            yield Violation((*worker.path, "pods"), problem)

    def checks_hangs_by_default(self, config: EngineConfig) -> bool:
        return "sleep-idle-seconds" not in config.values  # each check would wake it

    def endpoint(self, config: EngineConfig) -> Endpoint:
        scheme = "https" if config.values.get("ssl-cert-file") else "http"
        return Endpoint(scheme, config.port, config.first_text("api-prefix"))

    def served_name(self, config: EngineConfig) -> str:
        return super().served_name(config).partition(",")[0].strip()

    def download_flags(self, config: EngineConfig) -> list[str]:
        chosen_by_user = config.name_in_use(*_MODEL) in config.values
        return ["--format", "gguf", *([] if chosen_by_user else ["--single-gguf"])]


def _flag(name: str, value: Any) -> Iterator[str]:
    flag = f"-{name}" if name in _SHORT else f"--{name}"
    value = as_text(value) if name in _TEXT and isinstance(value, bool) else value
    value = value if name in _TEXT else as_switch(value)
    if isinstance(value, bool) and name in _ON_OR_OFF:
        yield from (flag, "on" if value else "off")
    elif value is True or (value == "" and name not in _TEXT):
        yield flag
    elif value is False:
        yield from switched_off(name, _NEGATABLE)
    elif not isinstance(value, list):
        yield from (flag, as_text(value))
    elif name in _REPEATED:
        for item in value:
            yield from (flag, as_text(item))
    elif value:
        yield from (flag, _SEPARATORS.get(name, ",").join(map(as_text, value)))
