"""Triton Inference Server's log, with what TensorRT and TensorRT-LLM write into it."""

from plainserve.engines.log_profile import Profile

PROFILE = Profile(
    program="triton",
    marks=(r"tritonserver", r"model_(?:lifecycle|repository_manager)\.cc", r"creating server: "),
    logger_prefixes=(
        r"\[TensorRT(?:-LLM)?\] ?(?=\[|ERROR)",
        r"(?:\[[\d/]{10}-[\d:]{8}\] )?(?:\[TRT(?:-LLM)?\] )?(?:\[RANK \d+\] )?"
        r"\[(?P<level>[VIWE])\] (?:\[TRT\] )?",
        r"\| [\w.-]{1,200} +\| [\d-]* +\| (?=UNAVAILABLE: )",  # its table of models
    ),
    errors=(r"^UNAVAILABLE: ",),
    wrappers=(r"failed to load all models|MPI_ABORT was invoked|^mpirun (?:detected|noticed)",),
    harmless=(
        r"CudaDriverHelper has not been initialized|NVIDIA Driver (?:is present|was not)",
        r"Unable to allocate pinned system memory|CUDA memory pool disabled|DCGM",
    ),
    serving=(r"Started (?:HTTPService|GRPCInferenceService)",),
)
