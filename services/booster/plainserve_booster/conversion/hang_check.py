"""The check that restarts a hung engine: the script hang-check.sh, run as a liveness probe."""

from plainserve.api.meta import Json
from plainserve.api.quantity import parse_quantity
from plainserve.engines.engine import Worker, literal
from plainserve.validation.pod_template import PROBE_HANDLERS
from plainserve_agent import scripts
from plainserve_booster.conversion import containers, overlay
from plainserve_booster.conversion.model import Model

# With the period, a hung engine is gone in about two minutes.
_DEFAULT_SECONDS = 90
_PERIOD_SECONDS = 15
# An engine that uses the CPU may be in one long prefill, or be compiling a kernel. It gets this
# many times as long: by default 6 minutes with an accelerator, and 30 without.
_PATIENCE_WITH_DEVICE, _PATIENCE_ON_CPU = 4, 20
_NEVER = 2**31 - 1


def seconds(model: Model, worker: Worker) -> int:
    """How long the engine may be hung, or 0 if it is not checked."""
    if "livenessProbe" in containers.engine_patch(model, worker):
        return 0
    default = _DEFAULT_SECONDS if model.engine.checks_hangs_by_default(worker.config) else 0
    return int(model.backend.get("hangTimeoutSeconds", default))


def command(model: Model, worker: Worker) -> list[str]:
    engine = model.engine
    scheme, port, prefix = engine.endpoint(worker.config)
    return scripts.command(
        "hang-check",
        f"{scheme}://localhost:{port}{prefix}",
        str(port) if _has_our_startup_probe(model, worker) else "",
        "|".join(engine.hang_gauges),
        "|".join(engine.step_counters),
        engine.self_test,
        str(seconds(model, worker)),
        str(_busy_seconds(model, worker)),
        containers.engine_patch(model, worker).get("terminationMessagePath")
        or "/dev/termination-log",
    )


def probe(model: Model, worker: Worker) -> Json:
    spec = containers.patched_spec(worker)
    can_kill = not spec.get("hostPID") and spec.get("shareProcessNamespace", True)
    return {
        "exec": {"command": literal(command(model, worker))},
        "periodSeconds": _PERIOD_SECONDS,
        "timeoutSeconds": 2 * _busy_seconds(model, worker),
        # The script kills the engine itself where it can. Then a check that fails for any other
        # reason, or is killed, restarts nothing.
        "failureThreshold": _NEVER if can_kill else 3,
        "terminationGracePeriodSeconds": 1,
    }


def _has_our_startup_probe(model: Model, worker: Worker) -> bool:
    """The kubelet then runs the check only once the engine has answered on its port."""
    patch = containers.engine_patch(model, worker).get("startupProbe", {})
    return patch is not None and patch.keys().isdisjoint(PROBE_HANDLERS)


def _busy_seconds(model: Model, worker: Worker) -> int:
    patched = containers.engine_patch(model, worker).get("resources") or {}
    resources = overlay.merge(worker.spec.get("resources", {}), patched)
    limits = resources.get("limits", {})
    has_limit = any("/" in name and parse_quantity(size) for name, size in limits.items())
    has_device = has_limit or resources.get("claims")
    return seconds(model, worker) * (_PATIENCE_WITH_DEVICE if has_device else _PATIENCE_ON_CPU)
