"""The schema of a ModelBooster."""

from plainserve.api.schema.parts import (
    LABEL,
    anything,
    array,
    core,
    integer,
    mapping,
    record,
    rule,
    ruled,
    string,
)
from plainserve.api.schema.serving import (
    DISRUPTION_BUDGET,
    RESTARTED_AT,
    ROLLOUT_STRATEGY,
    pod_template,
)
from plainserve.api.schema.status import status

MODEL_URI = r"^(hf://|s3://|obs://|gs://|pvc://|ms://|file://).+"
CACHE_URI = r"^(hostpath://|pvc://).+"
# Those that take one worker, of type server.
SERVER_BACKENDS = ("vLLM", "SGLang", "LlamaCpp")

MIN_HANG_SECONDS = 20
HANG_SECONDS_RULE = f"must be at least {MIN_HANG_SECONDS}, or 0 to turn the check off"

_MAX_COUNT = 1_000_000
_MATCHER = record("", exact=string(), prefix=string(), regex=string())
_TYPES = ["server", "prefill", "decode", "controller", "coordinator", "Server", "Prefill", "Decode"]

_WORKER = ruled(
    record(
        "",
        type=string(
            "prefill or decode for vLLMDisaggregated, and else server.",
            enum=_TYPES,
            default="server",
        ),
        image=string("The engine's image.", pattern=r"^\S*$"),
        replicas=integer(
            "Engines of this type in each group. Default 1.", minimum=0, maximum=_MAX_COUNT
        ),
        pods=integer(
            "Pods that one server spans. Omitted or 0 means 1.", minimum=0, maximum=_MAX_COUNT
        ),
        resources=core("ResourceRequirements") | {"description": "Of the engine, in each pod."},
        affinity=core("Affinity"),
        tolerations=array("", core("Toleration")),
        config=anything(
            "The engine's flags without their leading dashes, and their values,"
            " in which $(NAME) is a variable of the engine's container."
        ),
        podTemplate=pod_template("Merged over the generated pods."),
    ),
    rule("has(self.image) && self.image != ''", "is required: name the engine's image", ".image"),
)


def _one(worker_type: str) -> str:
    return f"self.workers.exists(w, w.type in ['{worker_type}', '{worker_type.title()}'])"


_BACKEND = ruled(
    record(
        "The model and the engine that serves it.",
        ("type", "modelURI", "workers"),
        name=string("Goes into the names of the pods.", pattern=LABEL, default="default"),
        type=string(enum=[SERVER_BACKENDS[0], "vLLMDisaggregated", *SERVER_BACKENDS[1:]]),
        modelURI=string(
            "Where the model is: hf://, ms://, s3://, obs://, gs://, pvc:// or file://.",
            pattern=MODEL_URI,
        ),
        modelFiles=array(
            "Globs for the files to use, such as *Q4_K_M*. By default, one format of weights.",
            string(minLength=1, maxLength=1024),
            maxItems=100,
        ),
        cacheURI=ruled(
            string(
                "Where downloads are kept: hostpath:// or pvc://. By default, in the pod.",
                pattern=CACHE_URI,
            ),
            rule(
                "!self.startsWith('pvc://') || self.matches('^pvc:/+[^/]+/*$')",
                "must name one claim, with no path after it, such as pvc://model-cache",
            ),
        ),
        env=array("For the engine and the downloader.", core("EnvVar"), keyed_by="name"),
        envFrom=array("For the engine and the downloader.", core("EnvFromSource")),
        replicas=integer("Serving groups.", minimum=0, maximum=_MAX_COUNT, default=1),
        schedulerName=string(
            "By default, volcano if it is installed and the model needs a gang or a queue,"
            " else default-scheduler."
        ),
        runtimeClassName=string(),
        hangTimeoutSeconds=ruled(
            integer(
                "How long an engine may be hung before it is restarted; 0 turns that off."
                " Default: 90, but 0 for SGLang.",
                minimum=0,
                maximum=86400,
            ),
            rule(f"self == 0 || self >= {MIN_HANG_SECONDS}", HANG_SECONDS_RULE),
        ),
        rolloutStrategy=ROLLOUT_STRATEGY,
        disruptionBudget=DISRUPTION_BUDGET,
        restartedAt=RESTARTED_AT,
        workers=array("", _WORKER, minItems=1, maxItems=1000),
    ),
    *(
        rule(
            f"self.type != '{backend}' || size(self.workers) == 1 && {_one('server')}",
            f"a {backend} backend takes exactly one worker, of type server",
            ".workers",
        )
        for backend in SERVER_BACKENDS
    ),
    rule(
        "self.type != 'vLLMDisaggregated'"
        f" || size(self.workers) == 2 && {_one('prefill')} && {_one('decode')}",
        "a vLLMDisaggregated backend takes exactly one prefill and one decode worker",
        ".workers",
    ),
    rule(
        "!self.modelURI.startsWith('pvc://')"
        " || !has(self.cacheURI) || self.cacheURI.startsWith('pvc://')",
        "must be left out, or be pvc://<claim>, when the model is on that claim",
        ".cacheURI",
    ),
)

SPEC = record(
    "",
    ("backend",),
    name=string(
        "The model's name in requests. Default: metadata.name.", pattern=LABEL, maxLength=64
    ),
    owner=string("For your own records."),
    modelMatch=record(
        "Which requests Kthena's router sends to this model.",
        headers=mapping("", _MATCHER),
        uri=_MATCHER,
        body=record("", model=string()),
    ),
    backend=_BACKEND,
)

STATUS = status(
    conditions_keyed_by="type",
    replicas=integer("Groups."),
    labelSelector=string("Selects one pod of each group, for autoscalers."),
)
