"""Builds logs in the engines' formats. The texts are written for these tests, not captured."""

ENGINE_CORE = "(EngineCore pid={pid}) ERROR 03-04 10:{minute}:09 [core.py:936] "
API_SERVER = "(APIServer pid=1) "

STARTING = """\
W0304 10:00:01.385000 1 torch/utils/cpp_extension.py:183] No CUDA runtime is found
Failed to import from vllm._C: ModuleNotFoundError("No module named 'vllm._C'")
/opt/venv/torch/cuda/__init__.py:63: FutureWarning: The pynvml package is deprecated.
  import pynvml
(APIServer pid=1) INFO 03-04 10:00:02 [startup.py:96] non-default args: {'model': '/models/demo'}
(APIServer pid=1) WARNING 03-04 10:00:02 [system_utils.py:289] May end in `OSError: [Errno 24]`
(APIServer pid=1) ERROR 03-04 10:00:03 [repo_utils.py:126] Error retrieving safetensors: \
Repo id must be in the form 'repo_name', retrying 1 of 2
(APIServer pid=1) INFO 03-04 10:00:04 [model.py:788] Resolved architecture: LlamaForCausalLM
(EngineCore pid=77) INFO 03-04 10:00:05 [core.py:97] Initializing a V1 LLM engine (v0.35.0)
"""

LOADED = """\
(EngineCore pid=77) INFO 03-04 10:00:06 [gpu_model_runner.py:12] Starting to load model demo...
\rLoading safetensors checkpoint shards:   0% Completed | 0/2 [00:00<?, ?it/s]\
\rLoading safetensors checkpoint shards: 100% Completed | 2/2 [00:04<00:00,  2.1s/it]
(EngineCore pid=77) INFO 03-04 10:00:11 [default_loader.py:291] Loading weights took 4.2 seconds
(EngineCore pid=77) INFO 03-04 10:00:12 [gpu_worker.py:40] Free memory on device (78/79 GiB)
(EngineCore pid=77) WARNING 03-04 10:00:13 [worker.py:8] If you see CUDA out of memory, lower it
"""

SERVING = """\
(APIServer pid=1) INFO:     Started server process [1]
(APIServer pid=1) INFO:     Application startup complete.
(APIServer pid=1) INFO:     10.0.0.1:40112 - "GET /health HTTP/1.1" 200 OK
"""


def traceback(error, frames=6):
    stack = "".join(
        f'  File "/opt/venv/lib/python3.12/site-packages/vllm/v1/step{n}.py", line {n}, in run\n'
        "    return self.next_step(*args, **kwargs)\n"
        "           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n"
        for n in range(frames)
    )
    return f"Traceback (most recent call last):\n{stack}{error}\n"


def prefixed(prefix, text):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


def vllm_crash(error, *, pid=77, minute=10, before=STARTING):
    """The engine process fails, then the API server buries that under its own traceback."""
    wrapper = "RuntimeError: Engine core initialization failed. See root cause above."
    engine = ENGINE_CORE.format(pid=pid, minute=minute)
    return (
        before
        + prefixed(engine, "EngineCore failed to start.\n" + traceback(error))
        + prefixed(API_SERVER, traceback(wrapper, frames=50))
    )


def sglang_crash(error):
    wrapper = (
        "RuntimeError: Rank 0 scheduler died during initialization (exit code: 1). "
        "If exit code is -9 (SIGKILL), a common cause is the OS OOM killer."
    )
    return (
        "[2026-03-04 10:00:01] Ignore import error when loading a model: No module named 'x'\n"
        "[2026-03-04 10:00:02 TP0] Load weight begin. avail mem=78.50 GB\n"
        f"[2026-03-04 10:00:09 TP1] Scheduler hit an exception: {traceback(error)}\n"
        "[2026-03-04 10:00:09 TP0] Load weight end. type=LlamaForCausalLM\n"
        "[2026-03-04 10:00:09] Received sigquit from a child process.\n"
        + traceback(wrapper, frames=50)
    )
