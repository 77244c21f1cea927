"""Secrets in logs, statuses and Events leave the extractor redacted."""

import hashlib
import json

from plainserve_localcluster.processes import wait_until
from tests.support import asking
from tests.support.crashes import crash, warn
from tests.support.engine_logs import vllm_crash
from tests.support.evidence import (
    CRASHED,
    new_model,
)


def test_planted_secrets_appear_nowhere(stack, logs):
    digest = hashlib.sha256(b"planted").hexdigest()
    token, password, signature = "hf" + "_" + digest[:34], "p" + digest[34:46], digest[46:]
    leak = f"{token} password={password} https://b.example.com/m?X-Amz-Signature={signature}"
    from_log, pod = new_model(stack, "leaky-log")
    logs.put(pod, vllm_crash(f"ValueError: refused {leak}"))
    crash(stack.cluster, pod, code=0)
    from_status, pod = new_model(stack, "leaky-status")
    crash(stack.cluster, pod, f"ValueError: refused {leak}")
    from_event, pod = new_model(stack, "leaky-event")
    warn(stack.cluster, pod, f"Liveness probe failed: refused {leak}")
    crash(stack.cluster, pod, code=137)

    services = stack.services
    seen = []
    for model in (from_log, from_status, from_event):
        model.wait_reason(CRASHED, "refused [redacted]")
        for subject in (model, model.serving):
            seen += [
                subject.versions(),
                wait_until(lambda s=subject: s.events("Warning"), "Events"),
            ]
        seen.append(model.wait_pod()["metadata"])
        seen.append(asking.why(stack.plane.kubeconfig, model.name, "-n", stack.namespace).output)
    replies = [
        asking.failures(services.extractor),
        asking.list_statuses(services.serving),
        asking.booster_statuses(services.booster),
    ]
    assert all("refused [redacted]" in str(reply) for reply in replies)
    for service in services.all.values():
        seen += [service.http("/metrics"), service.log.read_text()]
    everything = json.dumps(seen) + str(replies)
    assert [secret for secret in (token, password, signature) if secret in everything] == []
