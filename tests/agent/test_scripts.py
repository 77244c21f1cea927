"""Runs the scripts of the generated containers against local stand-ins for what they call."""

import json
import subprocess
import sys

import pytest

from plainserve_extractor.diagnosis.logs import diagnose
from tests.support.conversion import command_line, mount_scripts, roles
from tests.support.downloads import write
from tests.support.manifests import booster, disaggregated, worker
from tests.support.spec_cases import ONE_GPU, one, transfer

AWKWARD = "a b; touch ran $(HOME) '\""
ESCAPED = AWKWARD.replace("$", "$$")
# Python loads this at start, so that the scripts' pauses take no time.
NO_PAUSES = "import time\ntime.sleep = lambda seconds: None\n"


class Image:
    """A working directory and a PATH, on which programs only record their arguments."""

    def __init__(self, root):
        self.root, self._calls = root, root / "calls"
        (root / "bin").mkdir()
        (root / "sitecustomize.py").write_text(NO_PAUSES)
        for name in ("python", "python3"):
            self.executable(name, f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')

    def executable(self, name, text):
        (self.root / "bin" / name).write_text(text)
        (self.root / "bin" / name).chmod(0o755)

    def program(self, name, *exit_codes):
        """It exits with each of the codes in turn, and then with 0."""
        self.executable(
            name,
            f"#!{sys.executable}\nimport json, sys\n"
            f"calls = open({str(self._calls)!r}, 'a+')\n"
            f"print(json.dumps([{name!r}, *sys.argv[1:]]), file=calls)\ncalls.seek(0)\n"
            f"turn = sum(json.loads(call)[0] == {name!r} for call in calls)\n"
            f"sys.exit(dict(enumerate({exit_codes!r}, 1)).get(turn, 0))\n",
        )

    def calls(self):
        return [json.loads(line) for line in self._calls.read_text().splitlines()]

    def container(self, manifest, step=None, template="entryTemplate"):
        """The engine, or that init container, with the scripts that its pod gives it."""
        pod = roles(manifest)[0][template]
        made = pod["spec"]["containers"][0] if step is None else pod["spec"]["initContainers"][step]
        mounted = mount_scripts(pod, made, self.root / "scripts")
        return made | {"command": mounted(made["command"])}

    def run(self, container, **variables):
        env = {"PATH": f"{self.root}/bin:/usr/bin:/bin", "PYTHONPATH": str(self.root)}
        env |= {"HOME": str(self.root), **variables}
        line = command_line(container, env | {"HOME": "/root"}, whole=True)
        return subprocess.run(
            line, cwd=self.root, env=env, capture_output=True, text=True, timeout=30, check=False
        )


@pytest.fixture
def image(tmp_path):
    return Image(tmp_path)


def verifier(image, **fields):
    """The container, and the model's directory with only the downloader's own files in it."""
    cache = image.root / "cache [1]"
    manifest = booster(
        "m", worker(**fields), modelURI=f"s3://{AWKWARD}", cacheURI=f"hostpath://{cache}"
    )
    container = image.container(manifest, step=1)
    directory = image.root / container["command"][-1].removeprefix("--directory=")
    (directory / ".cache").mkdir(parents=True)
    return container, directory


def test_a_download_that_left_no_model_fails(image):
    container, directory = verifier(image)
    result = image.run(container)
    assert (result.returncode, result.stderr) == (1, f"The download left no model in {directory}\n")


def test_a_model_passes_whatever_arguments_the_downloader_was_given(image):
    patch = {"spec": {"initContainers": [{"name": "downloader", "args": ["--config", "{}"]}]}}
    container, directory = verifier(image, podTemplate=patch)
    (directory / "config.json").touch()
    assert image.run(container).returncode == 0


def test_an_empty_download_is_tried_again(image):
    container, directory = verifier(image)
    downloader = image.root / "kthena/downloader/app.py"
    downloader.parent.mkdir(parents=True)
    downloader.write_text("import sys\nopen(sys.argv[4] + '/weights', 'w').write(sys.argv[2])\n")
    assert image.run(container).returncode == 0
    assert (directory / "weights").read_text() == f"s3://{AWKWARD}"


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ([".cache/huggingface/.gitignore", "config.json"], "it has no weights"),
        ([".cache/huggingface/.gitignore", "config.json", "model.safetensors"], None),
        (["model.safetensors.index.json", "a.safetensors"], "it lacks b.safetensors"),
        (["m-00001-of-00009.safetensors"], "it lacks some of its shards"),
        (["m-00001-of-00002.bin", "m-00002-of-00002.bin"], None),
        (["model.safetensors.index.json"], "it has no weights"),
        (["model.safetensors.index.json", "a.safetensors", "b.safetensors"], None),
        (["model.safetensors.index.json", "quantised.safetensors"], None),
    ],
)
def test_part_of_a_model_fails(image, files, problem):
    container, directory = verifier(image)
    index = json.dumps({"weight_map": {"x.bias": "a.safetensors", "y": "b.safetensors"}})
    write(directory, dict.fromkeys(files, index.encode()))
    result = image.run(container)
    failed = (1, f"The download left no model in {directory}: {problem}\n")
    assert (result.returncode, result.stderr) == (failed if problem else (0, ""))


@pytest.mark.parametrize("writable", [True, False])
def test_kthenas_downloader_is_not_left_to_wait_on_a_folder_that_it_cannot_write(image, writable):
    (image.root / "cache").mkdir() if writable else (image.root / "cache").touch()
    patch = {"spec": {"securityContext": {"runAsNonRoot": True}}}
    manifest = booster("m", worker(podTemplate=patch), cacheURI=f"hostpath://{image.root}/cache")
    result = image.run(image.container(manifest, step=0))
    expected = (0, "") if writable else (1, "PathNotWritable")
    assert (result.returncode, diagnose(result.stderr).cause) == expected


SPLIT = ["Q8 0/m-00001-of-00002.gguf", "Q8 0/m-00002-of-00002.gguf"]


def start_llama_cpp(image, files, **backend):
    folder = write(image.root / AWKWARD, dict.fromkeys(files, b""))
    manifest = booster(
        "m",
        worker(config=backend.pop("config", {})),
        type="LlamaCpp",
        modelURI=f"file://{folder}",
        **backend,
    )
    image.program("llama-server")
    return folder, image.run(image.container(manifest))


@pytest.mark.parametrize(
    ("files", "backend", "chosen"),
    [
        (["m.gguf", "m-MMPROJ-F16.gguf", ".cache/old.gguf", "README.md"], {}, "m.gguf"),
        (SPLIT, {}, SPLIT[0]),
        (["m-Q4.gguf", "mtp-m-Q4.gguf", "imatrix-Q4.gguf"], {"modelFiles": ["*Q4*"]}, "m-Q4.gguf"),
        (["m-imatrix-Q4.gguf", "mmproj-F16.gguf"], {}, "m-imatrix-Q4.gguf"),
        ([*SPLIT, "m-Q4.gguf"], {"modelFiles": ["*.json", "*Q4*"]}, "m-Q4.gguf"),
        ([*SPLIT, "m-Q4.gguf"], {"modelFiles": ["Q8 0/*2-of*"]}, SPLIT[0]),
        ([*SPLIT, "m-Q4.gguf"], {"config": {"model": "m-Q4.gguf"}}, "m-Q4.gguf"),
    ],
)
def test_llama_cpp_finds_its_gguf(image, files, backend, chosen):
    folder, result = start_llama_cpp(image, files, **backend)
    assert (result.returncode, result.stderr) == (0, "")
    assert image.calls()[0][:5] == ["llama-server", "--model", str(folder / chosen), "--alias", "m"]


PROJECTORS = ["mmproj-F32.gguf", "mmproj-F16.gguf", "other/mmproj-Q8_0.gguf"]


@pytest.mark.parametrize(
    ("files", "backend", "projector"),
    [
        (["m-Q8_0.gguf"], {}, None),
        (["m-Q8_0.gguf", *PROJECTORS], {}, "mmproj-F16.gguf"),
        (["m.F32.gguf", *PROJECTORS], {}, "mmproj-F32.gguf"),
        ([*SPLIT, *PROJECTORS], {}, "mmproj-F16.gguf"),
        ([*SPLIT, *PROJECTORS, "Q8 0/mmproj.gguf"], {}, "Q8 0/mmproj.gguf"),
        (["m.gguf", *PROJECTORS], {"config": {"mm": "mmproj-F32.gguf"}}, None),
        (["m.gguf", *PROJECTORS], {"config": {"no-mmproj": True}}, None),
        (["m.gguf", *PROJECTORS], {"config": {"mmproj-auto": False}}, None),
        # A folder that is served in place may hold other models, with their projectors.
        (["m.gguf", "n.gguf", *PROJECTORS], {"config": {"model": "m.gguf"}}, None),
        (["m.gguf", *PROJECTORS], {"modelFiles": ["m.gguf"]}, None),
        (["m.gguf", *PROJECTORS], {"modelFiles": ["m.gguf", "*F32*"]}, "mmproj-F32.gguf"),
    ],
)
def test_llama_cpp_gets_the_models_projector(image, files, backend, projector):
    folder, result = start_llama_cpp(image, files, **backend)
    assert (result.returncode, result.stderr) == (0, "")
    (call,) = image.calls()
    given = call[call.index("--mmproj") + 1] if "--mmproj" in call else None
    assert given == (projector and str(folder / projector))


def test_a_repositorys_projector_is_taken_whatever_the_globs(image):
    manifest = booster("m", type="LlamaCpp", modelFiles=["*Q4*"])
    container = image.container(manifest)
    folder = write(image.root / "model", dict.fromkeys(["m-Q4.gguf", *PROJECTORS], b""))
    in_pod = "/plainserve-model/org/model"
    container["command"] = [word.replace(in_pod, str(folder)) for word in container["command"]]
    image.program("llama-server")
    image.run(container)
    assert image.calls()[0][-2:] == ["--mmproj", str(folder / "mmproj-F16.gguf")]


@pytest.mark.parametrize(("backend_type", "program"), [("vLLM", "vllm"), ("SGLang", "python3")])
@pytest.mark.parametrize("is_known", [True, False])
def test_a_user_that_the_image_does_not_know_gets_a_home(image, backend_type, program, is_known):
    image.executable(program, '#!/bin/sh\nmkdir -p "$HOME/.cache/vllm" && echo "$HOME $USER"')
    image.program("id", 0 if is_known else 1)
    home = str(image.root / "own") if is_known else "/proc"  # not even root can write there
    container = image.container(booster("m", type=backend_type))
    result = image.run(container, HOME=home, TMPDIR=str(image.root))
    assert result.stdout.split() == ([home] if is_known else [f"{image.root}/home", "engine"])


@pytest.mark.parametrize(
    ("files", "backend", "cause", "words"),
    [
        ([*SPLIT, "m-Q4.gguf"], {}, "ModelFileAmbiguous", f"{SPLIT[0]} m-Q4.gguf"),
        (["model.safetensors"], {}, "ModelFilesMissing", "has no GGUF file"),
        (SPLIT, {"modelFiles": ["$(touch ran)"]}, "ModelFilesMissing", "matches $(touch ran)"),
        ([], {}, "ModelFilesMissing", "does not exist"),
    ],
)
def test_llama_cpp_says_why_it_has_no_model(image, files, backend, cause, words):
    _, result = start_llama_cpp(image, files, **backend)
    diagnosis = diagnose(result.stderr)
    assert (result.returncode, diagnosis.cause) == (1, cause)
    assert words in diagnosis.evidence
    assert "modelFiles" in diagnosis.hint


@pytest.mark.parametrize(("has_it", "pip_exit"), [(True, 0), (False, 0), (False, 1)])
def test_the_engine_starts_only_once_it_has_its_connector(image, has_it, pip_exit):
    side = transfer("NixlConnector", "kv_both") | {"resources": ONE_GPU}
    side["config"]["chat-template"] = ESCAPED
    container = image.container(disaggregated("m", side, side))
    write(image.root, {"nixl.py": b""} if has_it else {})
    image.program("pip", pip_exit)
    image.program("vllm")
    assert image.run(container).returncode == pip_exit
    installs = [call for call in image.calls() if call[0] == "pip"]
    assert installs == ([] if has_it else [["pip", "install", "--no-cache-dir", "nixl"]])
    wanted = [
        "--chat-template",
        AWKWARD,
        "--kv-transfer-config",
        side["config"]["kv-transfer-config"],
    ]
    served = image.calls()[len(installs) :]
    assert [call[3:7] for call in served] == ([] if pip_exit else [wanted])


def ray_container(image, template):
    config = {"distributed-executor-backend": "ray", "chat-template": ESCAPED}
    return image.container(one(pods=3, config=config), template=template)


def test_the_ray_head_waits_for_its_workers(image):
    image.program("ray")
    image.program("vllm")
    (image.root / "ray.py").write_text(
        "joined = [{'Alive': False}]\n"
        "def init(address): pass\n"
        "def nodes():\n"
        "    joined.append({'Alive': True})\n"
        "    print(len(joined) - 1)\n"
        "    return joined\n"
    )
    result = image.run(ray_container(image, "entryTemplate"), GROUP_SIZE="3")
    assert (result.returncode, result.stdout.split()) == (0, ["1", "2", "3"])
    head, serve = image.calls()
    assert head[:3] == ["ray", "start", "--head"]
    assert serve[3:5] == ["--chat-template", AWKWARD]


def test_a_ray_worker_tries_until_the_head_answers(image):
    image.program("ray", 1, 1)
    image.program("sleep")
    assert (
        image.run(ray_container(image, "workerTemplate"), ENTRY_ADDRESS="entry.ns").returncode == 0
    )
    joins = [call for call in image.calls() if call[0] == "ray"]
    assert joins == [["ray", "start", "--block", "--address=entry.ns:6379"]] * 3
