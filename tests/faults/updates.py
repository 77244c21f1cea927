"""Updates that pass or fail during a fault, and restores of the failed ones during the next."""

import itertools

from plainserve.api import kinds, labels
from plainserve_localcluster.processes import wait_until
from tests.support.bad_flag import BAD_FLAG
from tests.support.manifests import booster, image, rolling
from tests.support.models import Model, is_ready, uids
from tests.support.rollouts import label, ready_pods_over_time
from tests.support.status_rules import main_condition

# In the order of the manual's steps for a restore.
_BACKED_UP = (kinds.CONTROLLER_REVISION, kinds.POD, kinds.MODEL_SERVING, kinds.MODEL_BOOSTER)
_NO_SUCH_IMAGE = "image-not-found"
_IMAGES = {
    "updated": image(version=2),
    "stopped": image(_NO_SUCH_IMAGE),
    "rolled-back": image(BAD_FLAG),
}
DEFAULTS, SURGE, IN_PLACE = {}, rolling(maxSurge=1, maxUnavailable=0), rolling(maxUnavailable=1)


def _created(model):
    return sum(event["type"] == "ADDED" for event in model.pod_events())


def _shown(obj):
    status = obj["status"]["modelStatus"]
    cause = status.get("lastFailureInfo", {}).get("cause")
    return main_condition(obj)["reason"], cause, status["available"]


def _running(model):
    return [(label(pod, labels.REVISION), is_ready(pod)) for pod in model.pods().values()]


def _delete(model):
    child = model.serving
    model.delete()
    child.wait_pods(0)


class Updates:
    """In each round one edit passes its trial, one fails it, and one fails only at its start."""

    def __init__(self, stack):
        self._stack = stack
        self._numbers = itertools.count()

    def begin_round(self, strategy):
        number = next(self._numbers)
        names = {kind: f"{kind}-{number}" for kind in _IMAGES}
        created = self._stack.create_ready(
            *(booster(name, rolloutStrategy=strategy) for name in names.values())
        )
        self._models = dict(zip(names, created, strict=True))
        self._before = {model: model.pods() for model in created}
        self._since, self._keeps_old = created[0].get(), strategy is not IN_PLACE
        self._stack.kubelet.trials[self._models["stopped"].serving.name] = _NO_SUCH_IMAGE

    def start(self):
        for kind, model in self._models.items():
            model.set("backend/workers/0/image", _IMAGES[kind])

    def check_round(self, *, may_skip_trials):
        """Returns a backup of each model whose edit has failed."""
        updated, stopped, rolled_back = self._models.values()
        self._check_updated(updated, may_skip_trials)
        self._check_stopped(stopped, may_skip_trials)
        self._check_rolled_back(rolled_back)
        wait_until(lambda: not self._trials(updated, rolled_back), "the trials' pods to go")
        backups = [Backup(stopped), Backup(rolled_back)]
        for model in self._models.values():
            _delete(model)
        return backups

    def _trials(self, *models):
        names = ",".join(model.serving.name for model in models)
        return self._stack.list(kinds.POD, f"{labels.TRIAL_OF}+in+({names})")

    def _old_revision(self, model):
        return label(self._before[model]["0-leader-0-0"], labels.REVISION)

    def _check_updated(self, model, may_skip_trials):
        model.wait_ready()
        pod = model.only_pod()
        assert (pod["spec"]["containers"][0]["image"], is_ready(pod)) == (_IMAGES["updated"], True)
        assert _created(model) == 2
        if self._keeps_old:
            assert min(ready for ready, _ in ready_pods_over_time(model, self._since)) == 1
        name = model.serving.name
        made = [e["object"] for e in self._stack.history["Pod"].caught_up() if e["type"] == "ADDED"]
        tried = any(p["metadata"].get("labels", {}).get(labels.TRIAL_OF) == name for p in made)
        assert tried or may_skip_trials

    def _check_stopped(self, model, may_skip_trials):
        reasons = ["TrialFailed", *(["RolledBack"] if may_skip_trials else [])]
        ends = [(reason, "ImageNotFound", True) for reason in reasons]
        obj = model.wait(lambda obj: _shown(obj) in ends, "the trial to fail")
        model.only_pod()
        assert uids(model.pods()) == uids(self._before[model])
        assert _created(model) == (1 if _shown(obj) == ends[0] else 2)

    def _check_rolled_back(self, model):
        good = self._old_revision(model)

        def is_restored(obj):
            shown = ("RolledBack", "UnknownFlag", True)
            return (_shown(obj), _running(model)) == (shown, [(good, True)])

        rollback = model.wait(is_restored, "the rollback")["status"]["modelStatus"]["rollback"]
        assert (rollback["restoredRevision"], rollback["failure"]["cause"]) == (good, "UnknownFlag")
        assert (uids(model.pods()) == uids(self._before[model])) == self._keeps_old
        assert _created(model) == (2 if self._keeps_old else 3)


class Backup:
    """A ModelBooster's objects as a backup tool keeps them: with no status, UID or owner."""

    def __init__(self, model):
        self._name, self._shown, self._running = model.name, _shown(model.get()), _running(model)
        self._objects = [
            (kind, _without_status(obj))
            for kind in _BACKED_UP
            for name, obj in model.models.list(kind).items()
            if f"{name}-".startswith(f"{model.name}-")
            and labels.TRIAL_OF not in obj["metadata"].get("labels", {})
        ]

    def restore(self, stack):
        # The image is still missing. A model that was rolled back is not tried again.
        stack.kubelet.trials[f"{self._name}-b"] = _NO_SUCH_IMAGE
        for kind, obj in self._objects:
            stack.cluster.create(kind, stack.namespace, obj)
        self._model = Model(stack, kinds.MODEL_BOOSTER, self._name)

    def check(self):
        """The edit has still failed, and the restored pod is the only one that there has been."""
        model = self._model
        model.wait(lambda obj: _shown(obj) == self._shown, f"{self._shown} after the restore")
        assert (_running(model), _created(model), model.deleted_pods()) == (self._running, 1, set())
        _delete(model)


def _without_status(obj):
    metadata = {k: v for k, v in obj["metadata"].items() if k in ("name", "labels", "annotations")}
    return {k: v for k, v in obj.items() if k != "status"} | {"metadata": metadata}
