"""What a trial's pod keeps of the model's, what it runs, and what its containers' ends say."""

import json
from pathlib import Path

import pytest

from plainserve_serving.manifests.trial_checks import unchecked, verdicts
from plainserve_serving.manifests.trial_pod import trial_pod
from tests.support.conversion import EXAMPLES, NO_SIDECAR, models_in
from tests.support.manifests import booster, worker
from tests.support.trials import checks, model_pod, pod_with, with_states

RELEASED = json.loads(Path(__file__).with_name("servings_8605d91.json").read_text())
VLLM = ["vllm", "serve", "/models/a"]
CLAIM = {"name": "models", "persistentVolumeClaim": {"claimName": "c"}}
MOUNT = {"name": "models", "mountPath": "/models"}
FILLER = {"name": "fill", "image": "i", "command": ["fill"], "volumeMounts": [MOUNT]}


def subjects(pod, **options):
    found = checks(trial_pod(pod, **options))
    return {subject: [c["name"] for c in containers] for subject, containers in found.items()}


def ended(code, reason=""):
    return {"terminated": {"exitCode": code, "reason": reason}}


def test_it_takes_nothing_that_the_model_needs_and_runs_nothing_of_the_users():
    near = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{}]}}
    hook = {"exec": {"command": ["theirs"]}}
    kept = {
        "nodeSelector": {"pool": "gpu"},
        "serviceAccountName": "reader",
        "automountServiceAccountToken": False,
        "imagePullSecrets": [{"name": "registry"}],
        "securityContext": {"runAsNonRoot": True},
        "runtimeClassName": "nvidia",
    }
    spec = kept | {
        "priorityClassName": "high",
        "resourceClaims": [{"name": "gpu", "resourceClaimName": "one"}],
        "schedulingGates": [{"name": "queue"}],
        "topologySpreadConstraints": [
            {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
        ],
        "affinity": {"nodeAffinity": near, "podAntiAffinity": {}},
        "tolerations": [{"key": "pool", "operator": "Exists"}],
        "initContainers": [{"name": "migrate", "image": "other", "command": ["theirs"]}],
        "volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}],
    }
    pod = pod_with(
        spec,
        command=VLLM,
        env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}],
        ports=[{"containerPort": 80, "hostPort": 80}],
        resources={"limits": {"a.example/gpu": 1, "memory": "80Gi"}, "claims": [{"name": "gpu"}]},
        lifecycle={"postStart": hook, "preStop": hook},
        livenessProbe=hook,
    )
    made = trial_pod(pod)["spec"]
    containers = made.pop("containers")
    device = {"key": "a.example/gpu", "operator": "Exists", "effect": "NoSchedule"}
    assert made == kept | {
        "affinity": {"nodeAffinity": near},
        "tolerations": [*spec["tolerations"], device],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
        "restartPolicy": "Never",
        "readinessGates": [{"conditionType": "plainserve.io/serves"}],
        "terminationGracePeriodSeconds": 2,
    }
    assert [container["name"] for container in containers] == ["engine", "migrate"]
    for word in ("theirs", "hostPort", "a.example/gpu", "claims", "80Gi"):
        assert word not in json.dumps(containers)
    for container in containers:
        devices = [v["value"] for v in container["env"] if v["name"] == "NVIDIA_VISIBLE_DEVICES"]
        assert devices == ["void"]


def test_the_parser_is_not_privileged_since_it_would_see_every_device():
    mount = MOUNT | {"mountPropagation": "Bidirectional"}  # only a privileged container may
    context = {"privileged": True, "runAsUser": 7}
    pod = pod_with(
        {"volumes": [CLAIM]}, command=VLLM, securityContext=context, volumeMounts=[mount]
    )
    (parser,) = checks(trial_pod(pod))["command line"]
    assert (parser["securityContext"], parser["volumeMounts"]) == ({"runAsUser": 7}, [MOUNT])


def test_a_variable_from_an_annotation_that_admission_may_add_is_not_made_empty():
    port = {"name": "P", "valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['port']"}}}
    pod = pod_with(command=[*VLLM, "--port", "$(P)"], env=[port])
    (parser,) = checks(trial_pod(pod))["command line"]
    assert "P" not in [variable["name"] for variable in parser["env"]]


def test_it_keeps_only_the_labels_of_its_identity_but_the_values_of_all():
    pod = pod_with(
        env=[{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['app']"}}}]
    )
    pod["metadata"]["labels"] |= {"app": "chat", "azure.workload.identity/use": "true"}
    pod["metadata"]["annotations"] |= {"prometheus.io/scrape": "true", "linkerd.io/inject": "on"}
    trial = trial_pod(pod)
    assert trial["metadata"]["labels"] == {"azure.workload.identity/use": "true"}
    assert list(trial["metadata"]["annotations"]) == [
        "linkerd.io/inject",
        "plainserve.io/trial-checks",
    ]
    assert {"name": "A", "value": "chat"} in trial["spec"]["containers"][0]["env"]


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.yaml")), ids=lambda file: file.stem)
def test_each_examples_command_line_is_tried(file):
    for manifest in models_in(file):
        assert len(subjects(model_pod(manifest))["command line"]) == 1


@pytest.mark.parametrize("case", RELEASED)
def test_so_is_each_that_the_first_release_stored(case):
    pod = model_pod(RELEASED[case]["serving"] | {"kind": "ModelServing"})
    (check,) = checks(trial_pod(pod))["command line"]
    (engine,) = (c for c in pod["spec"]["containers"] if c["name"] == check["name"])
    assert check["command"][4:] == ["vllm", "serve", *engine["args"]]


@pytest.mark.parametrize(
    "container",
    [
        {"command": ["/opt/venv/bin/vllm", "serve"], "args": ["m"]},
        {"command": ["python3.12", "-u", "-m", "vllm.entrypoints.openai.api_server"]},
        {"command": ["python", "-m", "sglang.launch_server"]},
        {"command": ["./llama-server", "-m", "m.gguf"]},
        {"image": "mirror.example/vllm/vllm-openai:v0.9.0@sha256:00", "args": ["m"]},
        {"image": "ghcr.io/ggml-org/llama.cpp:server-cuda", "args": ["-c", "1"]},
        {"command": ["/bin/bash", "-c"], "args": ['exec vllm serve "$M" \\\n --a \'{"b": 1}\'\n']},
        {"command": ["sh", "-c", "vllm serve m --node-rank $(WORKER_INDEX)"]},
    ],
    ids=str,
)
def test_a_plain_command_line_is_read(container):
    assert "command line" in subjects(pod_with(**container))


@pytest.mark.parametrize(
    "container",
    [
        {"args": ["vllm", "serve", "m"]},
        {"image": "acme/my-vllm/vllm-openai:1", "args": ["m"]},
        {"image": "ghcr.io/ggml-org/llama.cpp:full", "args": ["--server"]},
        {"command": ["python3", "serve.py"]},
        {"command": ["vllm", "bench", "serve"]},
        {"command": ["vllm", "serve", "--device-ids", "$(NVIDIA_VISIBLE_DEVICES)"]},
        {"command": ["sh", "-c", 'setup && exec "$@"', "mine", "vllm", "serve"]},
        {"command": ["sh", "-c", 'llama-server "$@"', "llama-server", "-m", "a", "-c", "1"]},
        {"command": ["bash", "-lc", "vllm serve m"]},
        *(
            {"command": ["sh", "-c", text], "env": [{"name": "MORE", "value": "a; theirs"}]}
            for text in (
                "pip install x && vllm serve m",
                "A=1 vllm serve m",
                "$BIN/vllm serve m",
                "vllm serve m; theirs",
                "vllm serve m\ntheirs",
                "vllm serve m | theirs",
                "vllm serve m > log",
                "vllm serve `theirs`",
                'vllm serve "$(theirs)"',
                "vllm serve '$(MORE)'",
                "vllm serve $$(WORKER_INDEX)",
                "vllm serve ${M:=x}",
                "vllm serve 'm",
                "vllm serve m --seed=\\\n1",
            )
        ),
    ],
    ids=lambda container: str(container.get("command", container)),
)
def test_any_other_has_only_its_image_tried(container):
    trial = trial_pod(pod_with(**container))
    assert [c["command"] for c in trial["spec"]["containers"]] == [["true"]]
    passed = with_states(trial, engine=ended(0))
    assert unchecked(passed) == ['the command line of container "engine"']


def test_an_engine_whose_code_an_init_container_may_bring_is_not_asked():
    spec = {"initContainers": [FILLER], "volumes": [{"name": "models", "emptyDir": {}}]}
    plain = {"command": VLLM, "volumeMounts": [MOUNT]}
    assert "command line" in subjects(pod_with(spec, **plain))
    for more in ({"env": [{"name": "PYTHONPATH", "value": "/models"}]}, {"args": ["--config=a"]}):
        assert "command line" not in subjects(pod_with(spec, **plain, **more))


def test_nor_is_one_that_python_may_import_from_a_folder_that_an_init_container_fills():
    spec = {"initContainers": [FILLER], "volumes": [{"name": "models", "emptyDir": {}}]}
    command = ["python3", "-m", "sglang.launch_server"]
    pod = pod_with(spec, command=command, volumeMounts=[MOUNT], workingDir="/models/fork")
    assert "command line" not in subjects(pod)


@pytest.mark.parametrize(
    ("place", "search_path", "is_asked"),
    [
        ("/usr/lib/python3/dist-packages/vllm", "", False),
        ("/plugins", "/app:/plugins/src", False),
        ("/app/vllm", "/app", False),
        ("/models", "/app", True),
    ],
)
def test_nor_one_whose_code_is_in_a_sub_path_that_the_trial_lacks(place, search_path, is_asked):
    mount = MOUNT | {"mountPath": place, "subPath": "part"}
    env = [{"name": "PYTHONPATH", "value": search_path}]
    pod = pod_with({"volumes": [CLAIM]}, command=VLLM, volumeMounts=[mount], env=env)
    assert ("command line" in subjects(pod)) == is_asked


def test_a_further_container_is_there_only_if_it_needs_something_more():
    def side(name, **fields):
        return {"name": name, "image": "localhost/engine", "command": ["theirs"]} | fields

    sides = [
        side("same"),
        side("image", image="other"),
        side("secret", envFrom=[{"secretRef": {"name": "s"}}]),
        side("claim", volumeMounts=[MOUNT]),
    ]
    pod = pod_with({"initContainers": sides, "volumes": [CLAIM]}, command=["vllm", "serve", "m"])
    assert subjects(pod) == {"command line": ["engine"], "image": ["image", "secret", "claim"]}


@pytest.mark.parametrize(
    ("backend", "fetch", "mode", "steps"),
    [
        ({}, True, "check", []),
        ({"cacheURI": "hostpath://cache"}, True, "fetch", ["plainserve-prepare-downloader"]),
        ({"cacheURI": "hostpath://cache"}, False, "check", []),
    ],
)
def test_the_weights_are_fetched_only_into_a_cache(backend, fetch, mode, steps):
    trial = trial_pod(model_pod(booster("m", **backend)), fetch=fetch)
    found = checks(trial)
    assert list(found) == ["weights", "command line"]
    assert f"--trial={mode}" in found["weights"][0]["args"]
    assert [step["name"] for step in trial["spec"].get("initContainers", ())] == steps
    # The kubelet would make the model's folder before the downloader, and as root.
    assert not any("subPath" in mount for mount in found["command line"][0]["volumeMounts"])


@pytest.mark.parametrize(
    ("spec", "container", "is_checked"),
    [
        ({"volumes": [CLAIM]}, {}, True),
        ({"volumes": [CLAIM], "initContainers": [FILLER]}, {}, False),
        ({"volumes": [{"name": "models", "hostPath": {"path": "/m"}}]}, {}, False),
        ({"volumes": [CLAIM]}, {"command": ["vllm", "serve", "org/model"]}, False),
        ({"volumes": [CLAIM]}, {"command": ["vllm", "serve", "/models/$(NAME)"]}, False),
        ({"volumes": [CLAIM]}, {"command": ["llama-server", "-m", "/models/a", "-mu", "u"]}, False),
    ],
)
def test_a_path_is_looked_for_only_where_nothing_may_yet_make_it(spec, container, is_checked):
    pod = pod_with(spec, **{"command": VLLM, "volumeMounts": [MOUNT]} | container)
    assert ("weights" in subjects(pod)) == is_checked


@pytest.mark.parametrize("field", ["labels", "annotations"])
def test_so_is_one_in_the_image_unless_a_webhook_may_bring_a_volume(field):
    pod = model_pod(booster("m", modelURI="file:///weights"))
    pod["metadata"]["annotations"]["prometheus.io/scrape"] = "true"
    assert "weights" in subjects(pod)
    pod["metadata"][field]["add-models"] = "true"
    assert "weights" not in subjects(pod)


@pytest.mark.parametrize(
    ("state", "phase", "verdict"),
    [
        (ended(0), "Running", "Passed"),
        (ended(78), "Running", "Refused"),
        (ended(1), "Running", "Unknown"),
        (ended(2), "Running", "Unknown"),
        (ended(137, "OOMKilled"), "Running", "Unknown"),
        (ended(128, "StartError"), "Running", "Unknown"),
        ({"waiting": {"reason": "CreateContainerError"}}, "Pending", "Unknown"),
        ({"waiting": {"reason": "ErrImagePull"}}, "Pending", "Pending"),
        ({"waiting": {"reason": "PodInitializing"}}, "Failed", "Unknown"),
        ({"running": {}}, "Running", "Pending"),
    ],
)
def test_only_one_exit_code_refuses(state, phase, verdict):
    trial = trial_pod(pod_with(command=["llama-server"]))
    pod = with_states(trial, phase, engine=state, injected={"running": {}})
    assert verdicts(pod) == {"engine": verdict}
    assert bool(unchecked(pod)) == (verdict in ("Unknown", "Pending"))


def test_an_image_needs_no_shell():
    pod = with_states(trial_pod(pod_with()), engine=ended(128, "StartError"))
    assert verdicts(pod) == {"engine": "Passed"}


@pytest.mark.parametrize(
    ("patch", "verdict"),
    [
        ({"metadata": {"annotations": {"team": "a"}}}, "Refused"),
        ({"metadata": {"annotations": {"vault.hashicorp.com/agent-inject": "true"}}}, "Unknown"),
    ],
)
def test_a_source_cannot_refuse_a_trial_that_may_lack_the_models_credentials(patch, verdict):
    trial = trial_pod(model_pod(booster("m", worker(podTemplate=patch))))
    pod = with_states(trial, **{"m-model-downloader": ended(78)})
    assert verdicts(pod)["m-model-downloader"] == verdict


def test_another_downloader_is_not_run():
    trial = trial_pod(model_pod(booster("m"), NO_SIDECAR))
    assert [c["command"] for c in checks(trial)["image"]] == [["true"]]
    pod = with_states(trial, **{c["name"]: ended(0) for c in trial["spec"]["containers"]})
    assert unchecked(pod) == ["the weights"]
