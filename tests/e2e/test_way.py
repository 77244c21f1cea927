"""`why` names what keeps callers from real llama.cpp, and `--ask` gets through all the same.

This cluster enforces no NetworkPolicy. It has no gateway either, so tests/cluster covers routes.
"""

import contextlib
import json
import os
import urllib.request

from plainserve_localcluster.processes import wait_until
from real_cluster import images
from real_cluster.client import kubectl, model_folder
from tests.e2e.conftest import apply
from tests.e2e.test_llamacpp import GGUF, PATIENCE
from tests.support import asking
from tests.support.models import new_namespace
from tests.support.ways import HEALTH, engine, policy, service

KEY = "open-sesame"


def llama_pod(name, *flags, **container):
    flags = ("--model", f"/m/{GGUF.name}", "--port", "8000", "-c", "512", "-t", "1", *flags)
    mount = {"name": "m", "mountPath": "/m"}
    spec = {
        "containers": [engine(*flags, image=images.LLAMA_CPP, volumeMounts=[mount], **container)],
        "volumes": [{"name": "m", "hostPath": {"path": str(model_folder("gguf"))}}],
        "terminationGracePeriodSeconds": 1,
    }
    metadata = {"name": name, "labels": {"app": name}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def test_each_broken_way_is_named_and_its_fix_works(cluster):
    images.load_llama_cpp()
    namespace = new_namespace(cluster)

    def put(*manifests):
        apply(
            *(
                each | {"metadata": each["metadata"] | {"namespace": namespace}}
                for each in manifests
            )
        )

    def told(name, *arguments, **variables):
        words = (f"pod/{name}", "-n", namespace, "-o", "json", *arguments)
        result = asking.why(os.environ["KUBECONFIG"], *words, **variables)
        assert KEY not in result.output
        return json.loads(result.stdout)["models"][0]

    def fault(name):
        model = told(name)
        return model["state"], (model["failure"] or {}).get("reason")

    def is_reached(name):
        address = kubectl("get", "service", name, "-n", namespace, "-ojsonpath={.spec.clusterIP}")
        with contextlib.suppress(OSError):
            urllib.request.urlopen(f"http://{address}/health", timeout=1).close()
            return True

    quick = {"readinessProbe": HEALTH["readinessProbe"] | {"periodSeconds": 1}}
    put(
        llama_pod("local", "--api-key", KEY),
        service(8000, "local", {"app": "local"}),
        llama_pod("embeds", "--host", "0.0.0.0", "--embeddings", "--pooling", "mean", **quick),
        service(8080, "embeds", {"app": "embeds"}),
    )
    kubectl(
        "wait", "--for=condition=Ready", "pod", "--all", "-n", namespace, f"--timeout={PATIENCE}s"
    )

    wait_until(lambda: fault("local") == ("Failed", "LoopbackHost"), "it to listen", PATIENCE)
    assert not is_reached("local")
    assert told("local", "--ask")["answer"]["status"] == 401
    assert "Paris" in told("local", "--ask", PLAINSERVE_API_KEY=KEY)["answer"]["text"]

    assert (fault("embeds"), is_reached("embeds")) == (("Failed", "WrongTargetPort"), None)
    assert told("embeds", "--ask")["answer"]["text"].startswith("a vector of ")
    put(service(8000, "embeds", {"app": "typo"}))
    assert (fault("embeds"), is_reached("embeds")) == (("Failed", "ServiceHasNoEndpoints"), None)
    put(service(8000, "embeds", {"app": "embeds"}))
    wait_until(lambda: is_reached("embeds"), "an answer through the Service")
    assert fault("embeds") == ("Serving", None)
    put(policy())
    assert fault("embeds") == ("Degraded", "NetworkPolicyAdmitsNobody")
    kubectl("delete", "pods", "--all", "--wait=false", "-n", namespace)
