"""A service that is told to stop first writes the Events that it holds."""

import signal

import pytest

from plainserve.api import kinds
from plainserve_localcluster.processes import wait_until
from tests.support.manifests import booster, role, serving, worker
from tests.support.stack import metric
from tests.support.webhook import Webhook, allow

FAILING = {
    "booster": lambda name: booster(name, worker("image-not-found")),
    "serving": lambda name: serving(name, role(recording="image-not-found")),
}


@pytest.mark.parametrize("name", FAILING)
def test_a_stop_loses_no_event(own_stack, name):
    stack, service = own_stack, own_stack.services.all[name]
    with Webhook(stack.plane, stack.namespace, kind=kinds.EVENT) as hook:

        def hold_the_first(event):
            is_ours = name in event["source"]["component"]
            return hook.hang(event) if is_ours and not hook.hanging else allow(event)

        hook.answer = hold_the_first
        models = [stack.create(FAILING[name](f"m{n}")) for n in range(5)]
        for model in models:
            model.wait_reason("ImagePullFailed")
        wait_until(lambda: hook.hanging, "the first Event to be on its way")
        wait_until(lambda: metric(service, "plainserve_events_waiting") >= 5, "a backlog")
        assert service.stop(signal.SIGTERM) == 0
    for model in models:
        assert [event["reason"] for event in model.events("Warning")] == ["ImagePullFailed"]
