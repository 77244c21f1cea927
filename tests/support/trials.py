"""Makes a trial's pod through the code that serving runs, and runs its checks like a kubelet."""

import subprocess
from typing import NamedTuple

import msgspec

from plainserve.api.names import Slot
from plainserve.api.pod import Pod
from plainserve_extractor.diagnosis.logs import diagnose
from plainserve_serving.manifests import children
from plainserve_serving.manifests.trial_checks import CHECKS, verdicts
from plainserve_serving.manifests.trial_pod import trial_pod
from plainserve_serving.spec import read_spec
from tests.support.conversion import WITH_HELPER, command_line, convert, owner_of
from tests.support.manifests import role, serving


def model_pod(manifest, images=WITH_HELPER, position=0):
    """A pod of the first role."""
    if manifest["kind"] == "ModelBooster":
        manifest = convert(manifest, images).serving
    spec = read_spec(manifest["metadata"]["name"], manifest["spec"])
    name, template = next(iter(spec.revision.roles.items()))
    order = children.PodToCreate(Slot(0, name, 0, position), spec.revision.name, template)
    return children.pod(owner_of(manifest), spec, order, gang=True)


def pod_of(template):
    return model_pod(serving("m", role(entryTemplate=template)))


def pod_with(spec=None, **container):
    """The pod of a ModelServing that a user wrote."""
    engine = {"name": "engine", "image": "localhost/engine"} | container
    return pod_of({"spec": {"containers": [engine]} | (spec or {})})


def checks(trial):
    """The containers by their subjects, each subject's in their order."""
    recorded, found = msgspec.json.decode(trial["metadata"]["annotations"][CHECKS]), {}
    for container in trial["spec"]["containers"]:
        found.setdefault(recorded[container["name"]]["subject"], []).append(container)
    return found


def with_states(trial, phase="Running", **states):
    statuses = [{"name": name, "state": state} for name, state in states.items()]
    return msgspec.convert(trial | {"status": {"phase": phase, "containerStatuses": statuses}}, Pod)


class Outcome(NamedTuple):
    verdict: str
    log: str

    @property
    def diagnosis(self):
        return diagnose(self.log, exit_code=78)


def run(line, env):
    result = subprocess.run(
        line, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300
    )
    return result.returncode, result.stdout


def try_it(pod, subject="command line", *, runner=run, fetch=True, paths=None, **env):
    """Runs the one check of that subject. `paths` has our folders for those in the pod."""
    trial = trial_pod(pod, fetch=fetch)
    (container,) = checks(trial)[subject]
    env = {item["name"]: item["value"] for item in container["env"] if "value" in item} | env
    line = command_line(container, env)
    for theirs, ours in (paths or {}).items():
        line = [word.replace(theirs, str(ours)) for word in line]
    code, log = runner(line, env)
    ended = with_states(trial, **{container["name"]: {"terminated": {"exitCode": code}}})
    return Outcome(verdicts(ended)[container["name"]], log)
