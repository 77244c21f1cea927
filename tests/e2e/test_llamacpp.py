"""Real llama.cpp serves SmolLM2, which our downloader fetched from a hub beside the cluster."""

import contextlib
import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from plainserve.api import kinds, labels
from plainserve.engines.llamacpp import launch
from plainserve_localcluster.processes import wait_until
from real_cluster import images
from real_cluster.client import NODE_IP, chat, kubectl, model_folder, text_of
from tests.e2e.conftest import apply
from tests.support.conversion import EXAMPLES, roles
from tests.support.downloads import write
from tests.support.evictions import evict
from tests.support.hub import FaultyHub
from tests.support.manifests import booster
from tests.support.models import Model, is_ready, uids
from tests.support.rollouts import ready_pods_over_time

PATIENCE = 150
REPOSITORY = "Qwen/Qwen2.5-0.5B-Instruct-GGUF"
(GGUF,) = model_folder("gguf").iterdir() if "MODEL_DIR" in os.environ else (None,)
PROGRAMS = Path(os.environ.get("LLAMA_BIN", ""))


@pytest.fixture(scope="module")
def booster_flags():
    images.load_llama_cpp()
    images.load_plainserve()
    return [f"--helper-image={images.PLAINSERVE}"]


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """It has our model under the name that the examples use, beside another quantisation."""
    folder = tmp_path_factory.mktemp("repository")
    (folder / "model-q4_k_m.gguf").symlink_to(GGUF)
    (folder / "model-q8_0.gguf").write_text("not to be fetched")
    with FaultyHub(NODE_IP) as running:
        running.publish(REPOSITORY, folder)
        yield running


def example(name, hub):
    """The last manifest of the file, with the image and the hub that this cluster has."""
    *_, manifest = yaml.safe_load_all((EXAMPLES / name).read_text())
    backend = manifest["spec"]["backend"]
    backend["env"] = [{"name": "HF_ENDPOINT", "value": hub.url}]
    backend["workers"][0]["image"] = images.LLAMA_CPP
    backend["workers"][0]["resources"]["requests"]["cpu"] = "100m"
    return manifest


def with_backend(manifest, **fields):
    manifest["spec"]["backend"] |= fields
    return manifest


def claim(models, name, folder):
    """On a local volume, to which the kubelet applies fsGroup as it does to a cloud disk."""
    size, modes = {"storage": "5Gi"}, ["ReadWriteOnce"]
    anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    volume = {
        "capacity": size,
        "accessModes": modes,
        "local": {"path": str(folder)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
    }
    wanted = {"accessModes": modes, "resources": {"requests": size}, "volumeName": models.namespace}

    def create(kind, metadata, spec, phase):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}
        apply(manifest)
        flags = [f"--for=jsonpath={{.status.phase}}={phase}", f"--timeout={PATIENCE}s"]
        kubectl("wait", *flags, "-f", "-", stdin=yaml.safe_dump(manifest))

    # The scheduler may take five minutes to retry a pod that it refused before the binding.
    create("PersistentVolume", {"name": models.namespace}, volume, "Available")
    create("PersistentVolumeClaim", {"name": name, "namespace": models.namespace}, wanted, "Bound")


def enforce(models, level):
    kubectl("label", "namespace", models.namespace, f"pod-security.kubernetes.io/enforce={level}")


def answer(model):
    def ask():
        with contextlib.suppress(OSError):  # kube-proxy takes a moment longer than the status
            return text_of(chat(model.models.namespace, model.name))

    model.wait_ready(PATIENCE)
    return wait_until(ask, "an answer through the Service")


def test_a_model_answers_under_baseline_security_and_a_quota(models, hub):
    enforce(models, "baseline")
    hard = "--hard=requests.cpu=2,requests.memory=4Gi"
    kubectl("create", "quota", "requests", hard, "-n", models.namespace)
    manifest = example("cpu-only.yaml", hub)
    kubectl("apply", "-n", models.namespace, "-f", "-", stdin=yaml.safe_dump(manifest))
    model = Model(models, kinds.MODEL_BOOSTER, "tiny")
    assert "Paris" in answer(model)
    pod = model.wait_pod()
    (download,) = pod["spec"]["initContainers"]
    assert (download["image"], download["command"]) == (images.PLAINSERVE, ["plainserve-download"])
    assert hub.sent["model-q8_0.gguf"] == 0


def test_the_restricted_example_answers_from_a_fresh_claim(models, hub, tmp_path):
    enforce(models, "restricted")
    claim(models, "restricted-cache", tmp_path)
    assert "Paris" in answer(models.create(example("restricted.yaml", hub)))
    assert [file.stat().st_uid for file in tmp_path.glob("*/*.gguf")] == [2000]


def test_default_pods_fill_a_claim_that_belongs_to_root(models, hub, tmp_path):
    claim(models, "cache", tmp_path)
    manifest = with_backend(example("cpu-only.yaml", hub), cacheURI="pvc://cache")
    assert "Paris" in answer(models.create(manifest))
    assert [file.stat().st_uid for file in tmp_path.glob("*/*.gguf")] == [65532]


def test_an_engine_sees_only_its_own_model_and_a_new_pod_gets_the_same_commit(models, tmp_path):
    cache = write(tmp_path / "cache", {"other/model.gguf": b"another tenant's"})
    cache.chmod(0o700)
    published = write(tmp_path / "published", {"version.txt": b"first"})
    (published / "model-q4_k_m.gguf").symlink_to(GGUF)

    def shell(pod, script):
        place = ("-n", models.namespace, pod["metadata"]["name"], "-c", "engine")
        return kubectl(
            "exec", *place, "--", "sh", "-c", f"cd /plainserve-model/{REPOSITORY}; {script}"
        )

    with FaultyHub(NODE_IP) as own:
        commit = own.publish(REPOSITORY, published).sha
        manifest = with_backend(example("cpu-only.yaml", own), cacheURI=f"hostpath://{cache}")
        manifest["spec"]["backend"]["modelFiles"] += ["version.txt"]
        model = models.create(manifest)
        assert "Paris" in answer(model)
        pod = model.wait_pod()
        (folder,) = {path.name for path in cache.iterdir()} - {"other"}
        assert shell(pod, f"ls {cache}").split() == [folder]
        assert "Read-only" in shell(pod, "(echo more >> version.txt) 2>&1; true")
        assert shell(pod, "echo own > beside; cat beside") == "own\n"

        newer = write(tmp_path / "newer", {"version.txt": b"second"})
        (newer / "model-q4_k_m.gguf").symlink_to(GGUF)
        own.publish(REPOSITORY, newer)
        model.set("backend/replicas", 2)
        pods = model.wait_pods(
            lambda pods: sum(map(is_ready, pods.values())) == 2, seconds=PATIENCE
        )
        assert pods["1-leader-0-0"]["metadata"]["annotations"][labels.MODEL_COMMIT] == commit
        assert [shell(pod, "cat version.txt") for pod in pods.values()] == ["first"] * 2

        old = set(uids(pods).values())
        model.patch({"spec": {"backend": {"replicas": 1, "restartedAt": "2030-01-01T00:00:00Z"}}})

        def renewed(pods):
            return pods and all(map(is_ready, pods.values())) and not old & set(uids(pods).values())

        (pod,) = model.wait_pods(renewed, "a new pod alone", PATIENCE).values()
        assert shell(pod, "cat version.txt") == "second"
        assert own.sent["model-q4_k_m.gguf"] == GGUF.stat().st_size


def test_several_quantisations_are_named_before_any_is_fetched(models, hub):
    before = hub.sent.total()
    model = models.create(with_backend(example("cpu-only.yaml", hub), modelFiles=[]))
    named = "several GGUF models: model-q4_k_m.gguf, model-q8_0.gguf"
    assert "modelFiles" in model.wait_reason("DownloaderFailed", named, PATIENCE)["message"]
    assert model.status["modelStatus"]["lastFailureInfo"]["cause"] == "ModelFileAmbiguous"
    assert hub.sent.total() == before


def test_a_split_model_is_served_in_place_once_it_is_chosen(models, hub, tmp_path):
    (tmp_path / "smol/q8").mkdir(parents=True)
    split = [PROGRAMS / "llama-gguf-split", "--split-max-size", "55M", GGUF]
    subprocess.run([*split, tmp_path / "smol/q8/smol"], check=True, capture_output=True)
    (tmp_path / "smol/other.gguf").touch()
    files = sorted(tmp_path.rglob("*"))
    claim(models, "weights", tmp_path)
    manifest = example("cpu-only.yaml", hub)
    model = models.create(with_backend(manifest, modelURI="pvc://weights/smol", modelFiles=[]))
    model.wait_reason("ContainerCrashed", "other.gguf q8/smol-00001-of-00003.gguf", PATIENCE)
    model.set("backend/modelFiles", ["q8/*"])
    assert "Paris" in answer(model)
    (only,) = model.wait_pod()["spec"]["initContainers"]
    assert only["name"] == "plainserve-copy-scripts"
    assert sorted(tmp_path.rglob("*")) == files


def test_an_update_cuts_no_long_request_and_fetches_nothing_again(models, hub, tmp_path):
    before = hub.sent.total()
    manifest = example("cpu-only.yaml", hub)
    cache = f"hostpath://{tmp_path}/cache"
    model = models.create(with_backend(manifest, cacheURI=cache))
    answer(model)
    old, done = set(uids(model.pods()).values()), threading.Event()

    def keep_asking():
        tokens = []
        while not done.is_set():
            story = chat(models.namespace, "tiny", "Tell a story.", max_tokens=200, ignore_eos=True)
            tokens.append(story["usage"]["completion_tokens"])
        return tokens

    def replaced(pods):
        return pods and all(map(is_ready, pods.values())) and not old & set(uids(pods).values())

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking) for _ in range(4)]
        try:
            model.set("backend/workers/0/config/ctx-size", 2048)
            model.wait_pods(replaced, "the new pod alone", 2 * PATIENCE)
        finally:
            done.set()
    tokens = [count for client in clients for count in client.result()]
    print(f"{len(tokens)} requests during the rollout")
    assert len(tokens) >= len(clients)
    assert set(tokens) == {200}
    assert hub.sent.total() - before == GGUF.stat().st_size


def test_a_drain_takes_one_group_at_a_time_and_fails_no_request(models, tmp_path):
    shutil.copy(GGUF, tmp_path / "model.gguf")
    manifest = booster(
        "drained",
        {"image": images.LLAMA_CPP, "config": {"ctx-size": 512, "threads": 1}},
        type="LlamaCpp",
        modelURI=f"file://{tmp_path}/model.gguf",
        cacheURI=f"hostpath://{tmp_path}",
        replicas=3,
    )
    model = models.create(manifest)
    answer(model)
    since, left, done = model.get(), model.pods(), threading.Event()

    def keep_asking():
        answers = []
        while not done.is_set():
            answers.append(text_of(chat(models.namespace, "drained", max_tokens=12)))
        return answers

    def evict_the_rest():
        """As kubectl drain does, which cannot be used on the only node."""
        for slot in [slot for slot in left if evict(model, slot)]:
            del left[slot]
        return not left

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking) for _ in range(2)]
        try:
            wait_until(evict_the_rest, "all three evictions", PATIENCE)
            model.wait_pods(lambda pods: sum(map(is_ready, pods.values())) == 3, seconds=PATIENCE)
        finally:
            done.set()
    answers = [text for client in clients for text in client.result()]
    print(f"{len(answers)} requests during the drain")
    assert answers
    assert all("Paris" in text for text in answers)
    assert min(ready for ready, _ in ready_pods_over_time(model, since)) == 2


def test_an_engine_that_is_still_loading_does_not_wait_out_its_grace_period(models, tmp_path):
    """It blocks on opening a pipe, before llama.cpp has a handler for SIGTERM."""
    os.mkfifo(tmp_path / "model.gguf")
    manifest = booster(
        "stuck",
        {"image": images.LLAMA_CPP},
        type="LlamaCpp",
        modelURI=f"file://{tmp_path}/model.gguf",
        cacheURI=f"hostpath://{tmp_path}",
    )
    model = models.create(manifest)
    model.wait_pods(lambda pods: any(p["status"]["phase"] == "Running" for p in pods.values()))
    serving = model.serving
    model.delete()
    assert serving.wait_pods(0, "the pod to go, well within its 300 s") == {}


def arguments(config):
    (role,) = roles(booster("m", {"image": "i", "config": config}, type="LlamaCpp"))
    return role["entryTemplate"]["spec"]["containers"][0]["args"]


def parses(flags):
    """The parser takes flags in order, and stops at --version."""
    line = [PROGRAMS / "llama-server", *flags, "--version"]
    return subprocess.run(line, capture_output=True, check=False).returncode == 0


def test_its_parser_takes_each_kind_of_value():
    assert not parses(["--flash-attn"])
    config = {
        "c": 512,
        "ngl": -1,
        "n_predict": 1e3,
        "flash-attn": True,
        "fit": False,
        "jinja": "false",
        "no-mmap": True,
        "mlock": False,
        "samplers": ["top_k", "temperature"],
        "dry-sequence-breaker": ["a", "b"],
        "chat-template-kwargs": {"a": False},
        "api-key": ["-a", "b"],
    }
    assert parses(arguments(config))


def test_our_tables_agree_with_its_help():
    text = subprocess.check_output([PROGRAMS / "llama-server", "--help"], text=True)
    options = re.findall(r"(?m)^-[\w-]+(?:, +-[\w-]+)*(?: \[on\|off)?", text)
    long = {name for option in options for name in re.findall(r"--([\w-]+)", option)}
    short = {name for option in options for name in re.findall(r"(?<![\w-])-(\w[\w-]*)", option)}
    switches = {name for name in long if f"no-{name}" in long} - {"host", "mmproj"}
    worded = {n for o in options if "[on" in o for n in re.findall(r"(?<![\w-])--?([\w-]+)", o)}
    assert (switches, worded) == (launch._NEGATABLE, launch._ON_OR_OFF)
    assert short - {"fit"} == launch._SHORT
