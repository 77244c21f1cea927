"""What a token and a request take of vLLM's paged KV cache."""

import math
from dataclasses import dataclass

from plainserve_cli.commands.fit.model.shape import Shape
from plainserve_cli.commands.fit.sizes import round_up


@dataclass(frozen=True)
class Paging:
    """How vLLM lays the cache out."""

    per_layer: int
    """The bytes of one token in one layer."""
    block: int
    in_flight: int
    """The tokens that a sliding layer holds beyond its window, until their step has ended."""
    keeps_everything: bool
    """It frees nothing that has left the window."""

    def per_token(self, shape: Shape, layers: range) -> int:
        """As if every layer kept the token."""
        return sum(self._padded_layers(shape, layers)) * self.per_layer

    def per_request(self, shape: Shape, layers: range, context: int) -> int:
        full, sliding = self._padded_layers(shape, layers)
        whole = round_up(context, self.block)
        # A window need not begin where a block does, and so takes one more.
        window = round_up(min(shape.window - 1 + self.in_flight, context), self.block) + self.block
        return (full * whole + sliding * window) * self.per_layer

    def _padded_layers(self, shape: Shape, layers: range) -> tuple[int, int]:
        """The full and the sliding layers. Both kinds fill groups of one size, with padding."""
        sliding = 0 if self.keeps_everything else len(shape.sliding.intersection(layers))
        counts = len(layers) - sliding, sliding
        fewer, more = sorted(counts)
        group = more if not fewer or more < 1.5 * fewer else fewer
        return math.ceil(counts[0] / group) * group, math.ceil(counts[1] / group) * group
