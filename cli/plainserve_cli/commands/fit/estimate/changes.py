"""Finds the smallest changes to a worker that would make its model fit, by trying them."""

import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from plainserve.api.meta import Json
from plainserve_cli.commands.fit.estimate.assess import LLAMA_CPP, SGLANG, assess
from plainserve_cli.commands.fit.estimate.deployment import Deployment
from plainserve_cli.commands.fit.estimate.engines import llamacpp, sglang, vllm
from plainserve_cli.commands.fit.estimate.precision import BFLOAT16_CAPABILITY
from plainserve_cli.commands.fit.estimate.result import Estimate
from plainserve_cli.commands.fit.estimate.split import (
    EXPERT_SIZES,
    EXPERT_SWITCHES,
    PIPELINE_FLAGS,
    TENSOR_FLAGS,
    copies_of,
    split_of,
)
from plainserve_cli.commands.fit.gpus.table import Gpu
from plainserve_cli.commands.fit.model.checkpoint import Checkpoint
from plainserve_cli.commands.fit.sizes import MIB

_CONTEXT_STEP = 1024
_LONGEST_CONTEXT = 2**30
_GPUS_IN_A_NODE = 8
_MOST_PODS = 8
_MEMORY_STEP = 256 * MIB
_MOST_MEMORY = 2**43


@dataclass(frozen=True)
class Change:
    """New values for some fields of a worker. 0 leaves a field as it is."""

    title: str = ""
    config: Json = field(default_factory=dict)
    """None removes a flag."""
    gpus: int = 0
    pods: int = 0
    memory_limit: int = 0

    def __or__(self, other: "Change") -> "Change":
        return Change(
            " and ".join(filter(None, (self.title, other.title))),
            self.config | other.config,
            other.gpus or self.gpus,
            other.pods or self.pods,
            other.memory_limit or self.memory_limit,
        )

    def applied_to(self, deployment: Deployment) -> Deployment:
        return replace(
            deployment,
            config=deployment.config | self.config,
            gpus=self.gpus or deployment.gpus,
            pods=self.pods or deployment.pods,
            memory_limit=self.memory_limit or deployment.memory_limit,
        )


def changes_for(checkpoint: Checkpoint, deployment: Deployment, gpu: Gpu | None) -> list[Change]:
    """Alternatives, each of which is enough. Those that cost no hardware come first."""
    return list(_Search(checkpoint, deployment, gpu).changes())


def memory_limit_for(checkpoint: Checkpoint, deployment: Deployment) -> Change:
    """The lowest that is enough for llama.cpp on the CPU. No change if that is not known."""
    return next(_Search(checkpoint, deployment, None).higher_limit(), Change())


class _Search:
    def __init__(self, checkpoint: Checkpoint, deployment: Deployment, gpu: Gpu | None) -> None:
        self._checkpoint, self._deployment, self._gpu = checkpoint, deployment, gpu
        self._flags = deployment.flags
        self._engine = {LLAMA_CPP: llamacpp, SGLANG: sglang}.get(deployment.engine, vllm)

    def changes(self) -> Iterator[Change]:
        now = self._try(Change())
        if now.memory is None or not (now.refusals or now.doubts):
            return
        dtype = self._default_dtype(now)
        base = self._with_whole_experts(dtype)
        if base.config and self._fits(base):
            yield base
            return
        shorter = self._with_shorter_context(base)
        smaller = [base | change for change in self._smaller_caches()]
        in_place = [*shorter, *filter(self._fits, smaller), *self._default_fraction(base)]
        yield from in_place
        if self._deployment.memory_limit and self._deployment.engine == LLAMA_CPP:
            yield from self.higher_limit()
        needs_both = not in_place
        for devices in self._other_devices():
            moved = self._with_whole_experts(dtype | devices)
            if self._fits(moved):
                yield moved
                return
            if needs_both and (both := self._with_shorter_context(moved)):
                yield from both
                needs_both = False

    def _try(self, change: Change) -> Estimate:
        return assess(self._checkpoint, change.applied_to(self._deployment), self._gpu)

    def _fits(self, change: Change) -> bool:
        result = self._try(change)
        return result.memory is not None and not (result.refusals or result.doubts)

    def _default_dtype(self, now: Estimate) -> Change:
        """No other change helps while the type is refused, so each of them includes this one."""
        change = Change("the engine's own choice of type", {self._flags.key("dtype"): "auto"})
        return change if len(self._try(change).refusals) < len(now.refusals) else Change()

    def _with_whole_experts(self, base: Change) -> Change:
        """Adds expert parallelism where the tensor size would cut the experts' FP8 blocks."""
        if self._engine is llamacpp or not (doubts := self._try(base).doubts):
            return base
        config: Json = {self._flags.key(*EXPERT_SWITCHES): True}
        if self._engine is sglang:
            config = {
                self._flags.key(*EXPERT_SIZES): split_of(base.applied_to(self._deployment)).tensor
            }
        change = base | Change("expert parallelism", config)
        return change if len(self._try(change).doubts) < len(doubts) else base

    def _default_fraction(self, base: Change) -> Iterator[Change]:
        if self._deployment.engine != LLAMA_CPP:
            key = self._flags.key(*self._engine.FRACTION_FLAGS)
            change = base | Change("the engine's usual share of the GPU", {key: None})
            if key in self._deployment.config and self._fits(change):
                yield change

    def _with_shorter_context(self, base: Change) -> list[Change]:
        key = self._flags.key(*self._engine.CONTEXT_FLAGS)
        now = self._try(base)
        longest = now.memory.tokens if now.memory and self._engine is llamacpp else now.context
        lengths = range(_CONTEXT_STEP, min(longest, _LONGEST_CONTEXT), _CONTEXT_STEP)

        def change(length: int) -> Change:
            return base | Change("a shorter context", {key: length})

        if not (lengths and self._fits(change(lengths[0]))):
            return []
        fitting = _first(lengths, lambda length: not self._fits(change(length)))
        return [change(lengths[fitting - 1])]

    def _smaller_caches(self) -> Iterator[Change]:
        if self._engine is llamacpp:
            keys = (self._flags.key(*names) for names in llamacpp.CACHE_TYPE_FLAGS)
            yield Change("an 8-bit cache", dict.fromkeys(keys, "q8_0"))
        elif self._gpu and (self._gpu.capability or BFLOAT16_CAPABILITY) >= BFLOAT16_CAPABILITY:
            name = "fp8_e4m3" if self._engine is sglang else "fp8"
            yield Change("an FP8 cache", {self._flags.key("kv-cache-dtype"): name})

    def higher_limit(self) -> Iterator[Change]:
        limits = range(_MEMORY_STEP, _MOST_MEMORY, _MEMORY_STEP)
        index = _first(limits, lambda limit: self._fits(Change(memory_limit=limit)))
        if index < len(limits):
            yield Change("a higher memory limit", memory_limit=limits[index])

    def _other_devices(self) -> Iterator[Change]:
        """Fewest first. A size that does not divide the model may have to go down."""
        deployment, flags = self._deployment, self._flags
        if self._gpu is None or deployment.claims_gpus or "/mig-" in deployment.gpu_resource:
            return
        if self._engine is llamacpp:
            counts = range(deployment.gpus + 1, _GPUS_IN_A_NODE + 1)
            yield from (Change(f"{count} GPUs", gpus=count) for count in counts)
            return
        now = split_of(deployment)
        copies = copies_of(deployment)
        expert_size = flags.count(*EXPERT_SIZES, default=1) if self._engine is sglang else 1
        sizes = [(tensor, 1) for tensor in range(1, _GPUS_IN_A_NODE + 1)]
        # Pipeline stages also serve a model whose heads allow no larger tensor size.
        sizes += [
            (tensor, stages) for stages in range(2, _MOST_PODS + 1) for tensor in (8, 4, 2, 1)
        ]
        for tensor, stages in sorted(sizes, key=lambda s: (s[1] > 1, s[0] * s[1])):
            count = tensor * stages * copies
            pods = -(-count // _GPUS_IN_A_NODE)
            if (tensor, stages) == (now.tensor, now.pipeline) or tensor % expert_size:
                continue
            if pods > 1 and (count % _GPUS_IN_A_NODE or not deployment.may_span_pods):
                continue
            config = {flags.key(*TENSOR_FLAGS): tensor}
            if stages > 1 or now.pipeline > 1:
                config[flags.key(*PIPELINE_FLAGS)] = stages
            title = f"{count} GPU{'s' * (count > 1)}"
            yield Change(title, config, count // pods, pods if pods != deployment.pods else 0)


def _first(values: range, holds: Callable[[int], bool]) -> int:
    """The index from which on a condition holds."""
    return bisect.bisect(values, False, key=holds)
