"""Known errors are found deep in a log and quoted whole. A new rule needs no row here."""

import pytest

from plainserve_extractor.public import diagnose
from tests.support.engine_logs import sglang_crash, vllm_crash
from tests.support.upstream import upstream

EXAMPLES = [
    ("GatedModel", "OSError: You are trying to access a gated repo."),
    ("GatedModel", "GatedRepoError: 403 Client Error. Cannot access gated repo for url u."),
    ("ModelNotFound", "OSError: 401 Client Error. Repository Not Found for url: https://h/a."),
    ("ModelNotFound", "OSError: 404 Client Error. Revision Not Found for url: https://h/a."),
    ("ModelNotFound", "OSError: a/b is not a local folder and is not a valid model identifier"),
    ("ModelNotFound", "httpx.HTTPStatusError: Client error '404 Not Found' for url 'https://h'"),
    ("SourceAccessDenied", "HTTPError: 401 Client Error: Unauthorized for url: https://h/a"),
    ("HubUnreachable", "OSError: We couldn't connect to 'https://h' to load the files."),
    ("HubUnreachable", "LocalEntryNotFoundError: Cannot find the requested files."),
    ("HubRateLimited", "HfHubHTTPError: 429 Client Error: Too Many Requests for url: https://h"),
    ("StorageCredentialsInvalid", "ValueError: Missing credentials"),
    ("StorageSyncFailed", "Exception: AWS S3 sync command failed with exit code: 1"),
    ("SourcePathNotVisible", "OSError: PVC source path '/m' is not visible to the downloader."),
    ("SourcePathNotVisible", "FileNotFoundError: PVC path does not exist: /m"),
    ("ModelNotDownloaded", "The download left no model in /models/demo"),
    ("ModelFilesMissing", "ValueError: Invalid repository ID or local directory specified: '/m'."),
    ("ModelFilesMissing", "HFValidationError: Repo id must be in the form 'repo_name': '/m'."),
    ("ModelFilesMissing", "RuntimeError: Cannot find any model weights with `/m`"),
    ("DiskFull", "OSError: [Errno 28] No space left on device: '/models/a.safetensors'"),
    ("DiskFull", "Not enough free disk space to download the file."),
    ("CorruptWeights", "SafetensorError: Error while deserializing header: HeaderTooLarge"),
    ("UnknownFlag", "api_server.py: error: unrecognized arguments: --tp 2"),
    ("InvalidFlagValue", "vllm serve: error: argument --dtype: invalid choice: 'fp4'"),
    ("UnsupportedArchitecture", "ValueError: Architectures ['N'] are not supported for now."),
    ("UnsupportedArchitecture", "ValueError: Transformers does not recognize this architecture."),
    ("RemoteCodeRequired", "RuntimeError: Failed to load the model config. If the model is new."),
    ("ContextTooLong", "ValueError: 9 is greater than the derived max_model_len (8)."),
    ("ContextTooLong", "ValueError: Warning: 9 is greater than the derived context_length (8)."),
    ("KvCacheTooSmall", "ValueError: 16 GiB is larger than the available KV cache memory (5 GiB)."),
    ("KvCacheTooSmall", "ValueError: No available memory for the cache blocks."),
    ("KvCacheTooSmall", "Error: Not enough memory. Please try to increase --mem-fraction-static."),
    ("KvCacheTooSmall", "ValueError: Loaded weights leave no GPU memory for the KV cache."),
    ("GpuOccupied", "ValueError: Free memory is less than desired GPU memory utilization (0.9)."),
    ("GpuOccupied", "RuntimeError: The memory capacity is unbalanced."),
    ("GpuOutOfMemory", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."),
    ("GpuOutOfMemory", "Exception: Capture cuda graph failed: unknown error"),
    ("HostOutOfMemory", "RuntimeError: scheduler died during initialization (exit code: -9)."),
    ("HostOutOfMemory", "MemoryError"),
    ("NotEnoughGpus", "ValueError: World size (4) is larger than the number of available GPUs."),
    ("NotEnoughGpus", "Waiting for creating a placement group of specs."),
    ("TensorParallelMismatch", "ValueError: Heads (28) must be divisible by tensor parallel size."),
    ("SharedMemoryTooSmall", "RuntimeError: Insufficient space in /dev/shm: 160 MiB required."),
    ("SharedMemoryTooSmall", "NCCL WARN Error while creating shared memory segment x (size 9)"),
    ("SharedMemoryTooSmall", "OSError: [Errno 28] No space left on device: '/dev/shm/queue'"),
    ("NcclFailed", "RuntimeError: NCCL error: unhandled system error"),
    ("GpuDriverMismatch", "nvidia-container-cli: unsatisfied condition: cuda>=12.8"),
    ("GpuDriverMismatch", "RuntimeError: The NVIDIA driver on your system is too old (11040)."),
    ("GpuDriverMismatch", "RuntimeError: Error 803: system has unsupported display driver"),
    ("NoGpuVisible", "RuntimeError: Failed to infer device type"),
    ("NoGpuVisible", "RuntimeError: No CUDA GPUs are available"),
    ("GpuTooOld", "ValueError: Bfloat16 is only supported on GPUs with compute capability 8.0."),
    ("GpuTooOld", "ValueError: The method fp8 is not supported for the current GPU."),
    ("GpuNotSupportedByImage", "RuntimeError: no kernel image is available for execution"),
    ("ServiceLinkCollision", "ValueError: VLLM_PORT 'tcp://10.0.0.9:80' appears to be a URI."),
    ("ServiceLinkCollision", "ValueError: invalid literal for int() with base 10: 'tcp://a:80'"),
    ("KilledWhileLoading", "KeyboardInterrupt: terminated"),
    ("PeerUnreachable", "DistNetworkError: The client socket has timed out after 600s"),
    ("PortInUse", "OSError: [Errno 98] Address already in use"),
    ("PathNotWritable", "PermissionError: [Errno 13] Permission denied: '/.cache'"),
    ("PythonModuleMissing", "ModuleNotFoundError: No module named 'ray'"),
    ("ImagePlatformMismatch", "exec /usr/bin/python3: exec format error"),
    ("CommandNotFound", "/bin/sh: 1: vllm: not found"),
    ("CommandNotFound", "bash: line 1: ray: command not found"),
]


@pytest.mark.parametrize("crash", [vllm_crash, sglang_crash])
@pytest.mark.parametrize(("cause", "error"), EXAMPLES)
def test_error_is_found_beyond_the_termination_message(crash, cause, error):
    log = crash(error).encode()
    assert error.encode() not in log[-2048:]

    diagnosis = diagnose(log)

    assert (diagnosis.cause, diagnosis.evidence) == (cause, error)
    assert diagnosis.hint


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("No available memory for the cache blocks", "raise gpu-memory-utilization"),
        ("is less than desired GPU memory utilization", "lower gpu-memory-utilization"),
        ("Cannot find any model weights with `/m`", "downloader's log"),
        ("Error 803: system has unsupported display driver", "newer"),
        ("The download left no model in /m", "modelURI"),
        ("KeyboardInterrupt: terminated", "startupProbe"),
    ],
)
def test_hint_points_the_right_way(error, advice):
    assert advice in diagnose(error).hint


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    ("name", "cause", "shown"),
    [
        ("no-gpu", "NoGpuVisible", "Failed to infer device type"),
        ("unknown-flag", "UnknownFlag", "unrecognized arguments: --swap-everything 4"),
        (
            "bad-flag-value",
            "InvalidFlagValue",
            "argument --max-model-len: invalid human_readable_int_or_auto value: '1e+06'",
        ),
        (
            "empty-directory",
            "ModelFilesMissing",
            "Invalid repository ID or local directory specified: '/models/empty'",
        ),
        ("gated-repo", "GatedModel", "Cannot access gated repo"),
        (
            "context-too-long",
            "ContextTooLong",
            "max_model_len (131072) is greater than the derived max_model_len",
        ),
        (
            "unknown-model-type",
            "UnsupportedArchitecture",
            "Transformers does not recognize this architecture",
        ),
    ],
)
def test_real_vllm_log(name, cause, shown, newline):
    log = upstream(f"engine-logs/{name}.log").read_bytes().replace(b"\n", newline)

    diagnosis = diagnose(log)

    assert diagnosis.cause == cause
    assert shown in diagnosis.evidence
    assert not any(noise in diagnosis.evidence for noise in ("pid=", "08:02", "[type=", ".py:"))
    assert diagnose(log[-2048:]).cause == cause
