"""The flags with which vLLM and SGLang replace fields of config.json."""

import msgspec

from plainserve.api.meta import Json
from plainserve_cli.commands.fit.estimate.deployment import Flags


def overridden(config: Json, flags: Flags, flag: str) -> Json:
    """The flag's value may be an object, JSON text, or spread over keys such as `flag.field`."""
    changes = _as_object(flags, flag)
    if "rope-scaling" in flags.values:  # older versions of vLLM
        changes = changes | {"rope_scaling": _as_object(flags, "rope-scaling")}
    config = _merged(config, changes)
    for name, value in flags.values.items():
        if name.startswith(f"{flag}."):
            for key in reversed(name.split(".")[1:]):
                value = {key: value}
            config = _merged(config, value)
    return config


def _as_object(flags: Flags, flag: str) -> Json:
    value = flags.values.get(flag, {})
    try:
        return msgspec.json.decode(value, type=Json) if isinstance(value, str) else {**value}
    except (msgspec.DecodeError, RecursionError, TypeError) as error:
        raise flags.wrong(flag, "a JSON object") from error


def _merged(config: Json, changes: Json) -> Json:
    nested = {
        key: _merged(config[key], value)
        for key, value in changes.items()
        if isinstance(value, dict) and isinstance(config.get(key), dict)
    }
    # Both names stand for one field, so the new value must not lose to the other.
    replaced = {"rope_scaling": None} if "rope_parameters" in changes else {}
    return config | replaced | changes | nested
