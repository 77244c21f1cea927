"""The length of context that vLLM gives a model by default, and the longest that it accepts."""

from dataclasses import replace

from plainserve_cli.commands.fit.estimate.engines import vllm_versions as versions
from plainserve_cli.commands.fit.model.shape import Positions

_WHEN_NOT_STATED = 2048
# Tokenizers write 1e30 for a model_max_length that is not set.
_LONGEST_MEANT = 2**31


def default_context(positions: Positions, version: versions.Version) -> int:
    if positions.scaling == "longrope" and positions.original:
        return positions.original
    if 0 < positions.allowed < _LONGEST_MEANT and version >= versions.PREFERS_MODEL_MAX_LENGTH:
        positions = replace(positions, stated=positions.allowed)
    return _scaled(positions, version) or _WHEN_NOT_STATED


def longest_context(positions: Positions, version: versions.Version) -> int:
    """0 if there is no limit."""
    scaled = _scaled(positions, version)
    return scaled and max(scaled, positions.allowed, default_context(positions, version))


def _scaled(positions: Positions, version: versions.Version) -> int:
    if positions.factor_applied or positions.scaling in ("su", "longrope", "llama3"):
        return positions.stated
    if "yarn" not in positions.scaling:
        return int(positions.stated * positions.factor)
    if version >= versions.YARN_IS_APPLIED:
        return positions.stated
    return int((positions.original or positions.stated) * positions.factor)
