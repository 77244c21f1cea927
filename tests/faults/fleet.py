"""Models that fail and recover at random, and the checks that their statuses are true."""

import itertools

from plainserve.api import kinds, labels
from plainserve_localcluster.processes import wait_until
from tests.support.evictions import budget_of, wait_allowed
from tests.support.manifests import booster, role, serving, worker
from tests.support.models import is_ready, uid, uids
from tests.support.stack import TO_THE_END
from tests.support.status_rules import main_condition

MODELS, GROUPS = 10, 3
REASONS = {
    "healthy": None,
    "image-not-found": "ImagePullFailed",
    "init-fails": "DownloaderFailed",
    "crashes": "ContainerCrashed",
    "out-of-memory": "OOMKilled",
    "missing-secret": "ContainerConfigInvalid",
}


class Fleet:
    def __init__(self, stack, random):
        self._stack, self._random = stack, random
        self._models = [
            stack.create(booster(f"model-{n}", worker(), replicas=GROUPS)) for n in range(MODELS)
        ]
        for model in self._models:
            model.wait_ready()
        self._pods = {model: list(model.pods().values()) for model in self._models}
        self._truth = {model: ["healthy"] * GROUPS for model in self._models}
        self._numbers = itertools.count()
        self._ended = set()

    def begin_round(self):
        self._untouched = {model: (model.get(), model.serving.get()) for model in self._models}
        # Recovery's back-off would make the rounds ever slower, so each has a model of its own.
        self.recovering = self._stack.create(
            serving(f"recovering-{next(self._numbers)}", role(workers=1), replicas=2)
        )
        self._loading = self._stack.create(
            booster(f"loading-{next(self._numbers)}", worker("manual"))
        )
        self._loading_pod = self._loading.wait_pod()
        # By model, the group whose failure is shown, and then that failure's reason once it ends.
        self._shown = {
            model: next((group for group, state in enumerate(states) if REASONS[state]), -1)
            for model, states in self._truth.items()
        }
        self._to_remember = {}
        self.recovering.wait_ready()
        self._before_recovery = self.recovering.pods()

    def churn(self):
        for model in self._random.sample(self._models, 2):
            group = self._random.randrange(GROUPS)
            others = [name for name in REASONS if name != self._truth[model][group]]
            recording = self._random.choice(others + ["healthy"] * 4 * ("healthy" in others))
            self._stack.play(self._pods[model][group], recording)
            if group <= self._shown.get(model, -1) and group == self._shown.pop(model):
                self._to_remember[model] = REASONS[self._truth[model][group]]
            self._truth[model][group] = recording
            self._untouched.pop(model, None)

    def start_a_download(self):
        self._stack.play(self._loading_pod, "still-downloading")

    def end_a_worker(self):
        self._ended |= {uid(self._before_recovery[f"1-leader-0-{n}"]) for n in range(2)}
        self._stack.play(self._before_recovery["1-leader-0-1"], "fails-without-restart", TO_THE_END)

    def delete_a_budget(self):
        model = self._random.choice(self._models)
        self._stack.delete(kinds.DISRUPTION_BUDGET, f"{model.name}-b-groups")

    def disturb(self, count):
        """Some models for a fault to work on. Their statuses may be written in this round."""
        chosen = self._random.sample(self._models, count)
        for model in chosen:
            self._untouched.pop(model, None)
        return chosen

    def check_statuses(self, invalid=()):
        for model, states in self._truth.items():
            self._check_model(model, [REASONS[state] for state in states], model in invalid)
        for model, before in self._untouched.items():
            assert (model.get(), model.serving.get()) == before, "a standing status was disturbed"

    def wait_recovered(self):
        self.recovering.wait_pods(
            lambda pods: (
                len(pods) == 4
                and all(is_ready(pod) and uid(pod) not in self._ended for pod in pods.values())
            )
        )

    def check_round(self):
        self.check_statuses()
        self._check_progress()
        for model, reason in self._to_remember.items():
            self._check_history(model, reason)
        self.wait_recovered()
        recovering, before = self.recovering, uids(self._before_recovery)
        recovering.wait_ready()
        assert {slot for slot, pod in recovering.pods().items() if uid(pod) != before[slot]} == {
            "1-leader-0-0",
            "1-leader-0-1",
        }
        assert sum(event["type"] == "ADDED" for event in recovering.pod_events()) == 6
        self._check_budgets()
        recovering.delete()
        recovering.wait_pods(0)

    def _check_budgets(self):
        """One group may go, unless it is the last or one that is down is still waited for."""
        for model, states in self._truth.items():
            down = {f"{group}-leader-0" for group, state in enumerate(states) if REASONS[state]}

            def follows(model=model, down=down):
                if not (budget := budget_of(model)):
                    return None
                record = budget["metadata"]["annotations"][labels.WRITTEN_OFF]
                written_off = set(filter(None, record.split(",")))
                least = max(GROUPS - len(written_off) - 1, 1)
                allowed = int(written_off == down and GROUPS - len(down) > 1)
                found = budget["spec"]["minAvailable"], budget["status"]["disruptionsAllowed"]
                return written_off <= down and found == (least, allowed)

            wait_until(follows, f"the budget of {model.name} to follow {states}")
        assert wait_allowed(self.recovering, 1)["status"]["currentHealthy"] == 4

    def _check_progress(self):
        def stage(obj):
            return obj["status"]["modelStatus"].get("progress", {}).get("stage")

        self._loading.wait(lambda obj: stage(obj) == "Downloading", "the download to show")
        assert [model.name for model in self._models if stage(model.get())] == []
        child = self._loading.serving
        self._loading.delete()
        child.wait_pods(0)

    def _check_history(self, model, reason):
        def knows(obj):
            # The same failure may have come back before serving saw it go.
            status = obj["status"]
            standing = status["modelStatus"].get("lastFailureInfo", {})
            return reason in {
                e.get("reason") for e in (*status.get("recentFailures", ()), standing)
            }

        model.wait(knows, f"{reason} in the history")

    def _check_model(self, model, reasons, is_invalid):
        failed = [group for group, reason in enumerate(reasons) if reason]

        def is_true(obj):
            main, status = main_condition(obj), obj["status"]["modelStatus"]
            if not failed:
                return main["status"] == "True"
            return (
                main["reason"] == reasons[failed[0]]
                and main["message"].startswith(f"{model.name}-b-{failed[0]}-leader-0-0: ")
                and main["message"].endswith(f"{len(failed)} of {GROUPS} groups affected.")
                and (status["available"], status["copies"]["failedCopies"])
                == (len(failed) < GROUPS, len(failed))
            )

        def names_both(obj):
            main, status = main_condition(obj), obj["status"]["modelStatus"]
            _, _, second = main["message"].partition(" Also ")
            return (main["reason"], second.partition(":")[0], status["available"]) == (
                "InvalidSpec",
                reasons[failed[0]] if failed else "",
                len(failed) < GROUPS,
            )

        child = model.serving.wait(is_true, f"the truth, {reasons}")
        parent = model.wait(names_both if is_invalid else is_true, f"the truth, {reasons}")
        assert is_invalid or main_condition(child)["message"] == main_condition(parent)["message"]
        assert list(uids(model.pods()).values()) == [uid(pod) for pod in self._pods[model]], (
            "a pod was replaced"
        )
