"""What each of the chart's values does, and how bad ones are refused."""

import json
import re

import pytest
import yaml

from tests.support.chart import (
    CHART,
    HELM_3,
    HELM_4,
    HOME,
    REPOSITORY,
    helm,
    output,
    pod_of,
    render,
    variables,
)
from tests.support.upstream import REPO

SERVICES = ("extractor", "serving", "booster")
DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
AWKWARD = "{{ .Release.Name }}: \"a\" 'b' #c\n---\nkind: Secret"


@pytest.mark.parametrize("version", [HELM_4, HELM_3])
def test_helm_finds_no_fault(version):
    output(helm("lint", "--strict", CHART, values={}, version=version))


def test_every_value_is_in_the_schema_and_in_the_docs():
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert set(schema["properties"]) - {"global", "enabled"} == set(DEFAULTS)
    page = (REPO / "docs/reference/chart.md").read_text()
    assert [name for name in DEFAULTS if not re.search(rf"(?m)^\| [^|]*`{name}[`.]", page)] == []


def test_the_image_and_its_secrets_reach_the_services_and_the_models():
    digest = "sha256:" + "0" * 64
    objects = render(
        image={"tag": "1.10", "digest": digest, "pullPolicy": "Always"},
        imagePullSecrets=[{"name": "ours"}],
        helperPullSecret="theirs",
    )
    image = f"{REPOSITORY}:1.10@{digest}"
    for pod in (pod_of(objects, service) for service in SERVICES):
        (container,) = pod["containers"]
        assert (container["image"], container["imagePullPolicy"]) == (image, "Always")
        assert pod["imagePullSecrets"] == [{"name": "ours"}]
    booster = variables(pod_of(objects, "booster"))
    assert booster["PLAINSERVE_HELPER_IMAGE"] == image
    assert booster["PLAINSERVE_HELPER_PULL_SECRET"] == "theirs"


def test_placement_reaches_every_service():
    anywhere = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    preference = [{"weight": 1, "preference": anywhere}]
    placement = {
        "nodeSelector": {"kubernetes.io/os": "linux", "pool": "true"},
        "tolerations": [{"key": "system", "operator": "Exists"}],
        "affinity": {
            "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preference}
        },
        "priorityClassName": "123",
    }
    objects = render(**placement, topologySpreadConstraints=[])
    for pod in (pod_of(objects, service) for service in SERVICES):
        assert {field: pod[field] for field in placement} == placement
        assert "topologySpreadConstraints" not in pod


def test_a_services_resources_go_over_the_common_ones():
    objects = render(
        resources={"requests": {"cpu": 0.5}}, extractor={"resources": {"limits": {"memory": "2Gi"}}}
    )
    assert {s: pod_of(objects, s)["containers"][0]["resources"] for s in SERVICES} == {
        service: {"requests": {"cpu": 0.5, "memory": "128Mi"}, "limits": {"memory": limit}}
        for service, limit in zip(SERVICES, ("2Gi", "1Gi", "1Gi"), strict=True)
    }


def test_ipv6_changes_the_addresses_that_are_listened_on():
    objects = render(ipv6=True)
    assert variables(pod_of(objects, "booster"))["PLAINSERVE_IPV6"] == "true"
    serving = variables(pod_of(objects, "serving"))
    assert serving["PLAINSERVE_GRPC_ADDRESS"] == "[::]:7102"
    assert serving["PLAINSERVE_METRICS_ADDRESS"] == "[::]:9102"


@pytest.mark.parametrize("tls", [{}, {"enabled": None}], ids=["default", "reused values"])
def test_tls_is_on_and_each_rendering_is_the_same(tls):
    """As Argo CD renders it: with no cluster to look in, and again at each sync."""
    objects = render(tls=tls)
    assert objects == render(tls=tls)
    assert "Secret" not in {kind for kind, _, _ in objects}
    assert all("PLAINSERVE_TLS_CERT_FILE" in variables(pod_of(objects, s)) for s in SERVICES)
    assert "PLAINSERVE_TLS_CA_FILE" in variables(pod_of(objects, "serving"))


def test_the_policies_and_the_crds_can_be_left_out():
    kinds = {kind for kind, _, _ in render(networkPolicies=False, crds=False)}
    assert not kinds & {"NetworkPolicy", "CustomResourceDefinition"}


def test_the_monitors_get_their_labels_and_keep_to_the_chosen_namespaces():
    wanted = {"podMonitor": True, "enginePodMonitor": True, "alerts": True}
    objects = render(monitoring=wanted | {"labels": {"release": "1"}}, namespaces=["a", "b"])
    monitors = [each for each in objects.values() if "coreos" in each["apiVersion"]]
    assert [each["metadata"]["labels"]["release"] for each in monitors] == ["1"] * 3
    engines = objects["PodMonitor", HOME, "plainserve-engines"]
    assert engines["spec"]["namespaceSelector"] == {"matchNames": ["a", "b"]}


def test_prometheus_may_find_engines_only_if_asked_and_only_in_the_chosen_namespaces():
    def granted(**more):
        account = {"prometheusAccount": {"name": "p", "namespace": "m"}}
        objects = render(monitoring=account | more, namespaces=["a", "123"])
        return {key[:2] for key in objects if key[2] == "plainserve-engine-discovery"}

    assert granted() == set()
    assert granted(engineDiscovery=True) == {
        (kind, namespace) for kind in ("Role", "RoleBinding") for namespace in ("a", "123")
    }


def test_text_stays_text():
    labels = {"on": "true", "empty": ""}
    objects = render(
        namespaces=["123"],
        podLabels=labels,
        podAnnotations={"note": AWKWARD},
        env=[{"name": "NOTE", "value": AWKWARD}],
        serving={"flags": {"max-pods": 1_000_000, "take-over": False, "log-level": AWKWARD}},
        booster={"flags": {"runtime-image": "$(NOTE)"}},
    )
    template = objects["Deployment", HOME, "plainserve-serving-123"]["spec"]["template"]
    assert template["metadata"]["labels"].items() > labels.items()
    assert template["metadata"]["labels"]["app.kubernetes.io/instance"] == "123"
    assert template["metadata"]["annotations"] == {"note": AWKWARD}
    assert variables(template["spec"])["NOTE"] == AWKWARD
    assert variables(template["spec"])["PLAINSERVE_NAMESPACE"] == "123"
    flags = [f"--log-level={AWKWARD}", "--max-pods=1000000", "--take-over=false"]
    assert template["spec"]["containers"][0]["args"] == flags
    assert pod_of(objects, "booster-123")["containers"][0]["args"] == ["--runtime-image=$$(NOTE)"]
    assert ("Role", "123", "plainserve-serving-123") in objects


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"image": {"repository": ""}}, "image.repository: is required"),
        ({"image": {"repository": "localhost:5000/a:1"}}, "image.repository: must not end in a"),
        ({"image": {"tag": 1.1}}, "/image/tag"),
        ({"image": {"digest": "abc"}}, "/image/digest"),
        ({"replicaCount": 1}, "replicaCount"),
        ({"replicas": -1}, "/replicas"),
        ({"imagePullSecrets": ["registry"]}, "/imagePullSecrets/0"),
        ({"namespaces": ["a", "B"]}, "/namespaces/1"),
        ({"namespaces": ["a" * 43]}, "/namespaces/0"),
        ({"namespaces": ["a", "a"]}, "/namespaces"),
        ({"tls": True}, "/tls"),
        ({"tls": {"enabled": False, "secretName": "own"}}, "tls.secretName: would not be used"),
        ({"ipv6": "yes"}, "/ipv6"),
        ({"resources": {"limits": {"memory": "1GB"}}}, "/resources/limits/memory"),
        ({"monitoring": {"prometheusAccount": {"name": "p"}}}, "/monitoring/prometheusAccount"),
        ({"monitoring": {"engineDiscovery": True}}, "needs monitoring.prometheusAccount"),
        ({"serving": {"flags": {"max-pod": 1}}}, "serving.flags.max-pod: is not one of"),
        ({"booster": {"flags": {"namespace": "a"}}}, "booster.flags.namespace: is not one of"),
        ({"env": [{"name": "PLAINSERVE_NAMESPACE", "value": "a"}]}, "env[0].name"),
        ({"podLabels": {"app.kubernetes.io/name": "a"}}, "podLabels: app.kubernetes.io/name"),
    ],
)
def test_a_bad_value_is_refused_by_its_name(values, said):
    result = helm("template", "plainserve", CHART, values=values)
    assert result.returncode == 1
    assert said in result.stderr
