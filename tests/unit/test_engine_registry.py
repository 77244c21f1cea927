"""A new engine is a folder and one line. Two made-up engines are added to a copy of the library."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import plainserve
from plainserve.engines import ENGINES, log_profiles
from plainserve.failure.causes import RULES
from plainserve_extractor.diagnosis.programs import PROFILES, program_of
from tests.support.manifests import booster
from tests.support.model_configs import write_model

INIT = """
from plainserve.engines.{name}.launch import {title}

BACKENDS = {{"{title}": {title}()}}
"""
LAUNCH = """
from plainserve.engines.config import as_text, escaped, for_kubelet, with_value
from plainserve.engines.engine import Engine


class {title}(Engine):
    name, title = "{name}", "{title}"

    def command(self, launch):
        config = launch.worker.config
        values = {{"host": launch.any_address, "port": config.port}} | config.values
        arguments = [escaped(launch.model_path)]
        for flag, value in values.items():
            arguments += with_value(flag, as_text(value))
        return {{"command": ["{name}-serve"], "args": list(map(for_kubelet, arguments))}}
"""
LOG = """
from plainserve.engines.log_profile import LEVEL, Profile

PROFILE = Profile(
    program="kite",
    marks=("<kite ",),
    tried_before=("vllm",),
    logger_prefixes=(rf"<kite {LEVEL}> ",),
)
"""
MEMORY = """
from plainserve.engines.estimator import Estimator
from plainserve.sizing.estimate import Estimate


class KiteEstimator(Estimator):
    def estimate(self, checkpoint, settings, gpu):
        too_large = gpu is not None and checkpoint.size > gpu.memory
        return Estimate(gpus=1, refusals=["The kite is too large."] if too_large else [])


ESTIMATOR = KiteEstimator()
"""
KITE_HINT = "Reel the kite in."
COMMAND = "from plainserve_cli.main import app; app()"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs code with a library that also has Kite, and Bare, which has no log.py or memory.py."""
    root = tmp_path_factory.mktemp("library")
    library = shutil.copytree(Path(plainserve.__file__).parent, root / "plainserve")
    for name, optional in {"bare": {}, "kite": {"log": LOG, "memory": MEMORY}}.items():
        names = {"name": name, "title": name.title()}
        modules = {"__init__": INIT.format(**names), "launch": LAUNCH.format(**names)} | optional
        (library / "engines" / name).mkdir()
        for module, text in modules.items():
            (library / "engines" / name / f"{module}.py").write_text(text)
    add_after(library / "engines/__init__.py", "FOLDERS = (", '"bare", "kite", ')
    hint = f'hint_for.kite = "{KITE_HINT}"\n'
    add_after(library / "failure/catalogue/memory.toml", 'cause = "GpuOutOfMemory"\n', hint)

    def python(code, *arguments, given=""):
        env = os.environ | {"PYTHONPATH": str(root), "KUBECONFIG": str(root / "none")}
        command = [sys.executable, "-c", code, *map(str, arguments)]
        done = subprocess.run(command, input=given, env=env, capture_output=True, text=True)
        assert done.stdout, done.stderr
        return done

    return python


def add_after(path, found, added):
    text = path.read_text()
    assert found in text
    path.write_text(text.replace(found, found + added))


def manifests(*backend_types):
    worker = {"image": "localhost/engine:1", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    return yaml.safe_dump_all(booster(each.lower(), worker, type=each) for each in backend_types)


def test_the_crd_takes_a_new_engine(python):
    code = "import json, plainserve.crds as crds; print(json.dumps(crds.definitions()[0]))"
    (version,) = json.loads(python(code).stdout)["spec"]["versions"]
    backend = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["backend"]
    types = backend["properties"]["type"]["enum"]
    assert types == ["Bare", "Kite", *ENGINES]
    messages = [rule["message"] for rule in backend["x-kubernetes-validations"]]
    assert "a Kite backend takes exactly one worker, of type server" in messages
    for each in types:
        assert sum(message.startswith(f"a {each} backend takes") for message in messages) == 1


def test_the_booster_launches_a_new_engine(python):
    rendered = python(COMMAND, "render", "-", given=manifests("Bare", "Kite"))
    assert rendered.returncode == 0, rendered.stderr
    commands = [
        each["spec"]["template"]["roles"][0]["entryTemplate"]["spec"]["containers"][0]["command"]
        for each in yaml.safe_load_all(rendered.stdout)
        if each["kind"] == "ModelServing"
    ]
    assert commands == [["bare-serve"], ["kite-serve"]]


def test_the_diagnosis_reads_a_new_engines_log_and_gives_its_fix(python):
    error = "torch.OutOfMemoryError: CUDA out of memory."
    log = f"<kite INFO> built on vLLM\n<kite ERROR> {error}\n"
    told = python(COMMAND, "why", "--log", "-", "-o", "json", given=log)
    failure = json.loads(told.stdout)["models"][0]["failure"]
    assert failure["cause"] == "GpuOutOfMemory"
    assert (failure["evidence"], failure["hint"]) == (error, KITE_HINT)


def test_fit_uses_a_new_engines_formulas_or_says_that_it_has_none(python, tmp_path):
    flags = ("--gpu", "T4", "--model-dir", write_model(tmp_path), "-o", "json")
    told = python(COMMAND, "fit", "-", *flags, given=manifests("Bare", "Kite"))
    assert [(each["verdict"], each["reasons"]) for each in json.loads(told.stdout)["models"]] == [
        ("Unknown", ["There are no memory formulas for Bare."]),
        ("DoesNotFit", ["The kite is too large."]),
    ]


def test_the_registry_loads_no_formulas_and_no_large_library(python):
    code = "import sys, plainserve.engines as engines; engines.log_profiles(); print(*sys.modules)"
    large = {"plainserve.sizing", "numpy", "aiohttp", "grpc", "kubernetes", "huggingface_hub"}
    assert large.isdisjoint(python(code).stdout.split())


def test_each_program_in_a_hint_or_an_order_has_a_log_profile_with_marks():
    known = [profile.program for profile in PROFILES if profile.program and profile.marks]
    assert len(known) == len(set(known))
    assert {program for rule in RULES for program in rule.hint_for} <= set(known)
    assert {program for profile in PROFILES for program in profile.tried_before} <= set(known)
    assert {profile.program for profile in log_profiles()} <= set(known)


@pytest.mark.parametrize(
    ("log", "program"),
    [
        ("SGLang, with layers of vLLM", "sglang"),
        ("vLLM reads a file of ggml-org", "vllm"),
        ("tritonserver loads llama_model", "triton"),
        ("llama runner: llama_model_load", "ollama"),
    ],
)
def test_a_log_with_the_marks_of_two_programs(log, program):
    assert program_of(log) == program
