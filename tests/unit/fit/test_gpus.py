"""Names of GPUs, and the labels of nodes."""

import pytest

from plainserve.sizing.gpus import GPUS, find, from_flags, gpus_for

GIB = 2**30
H100 = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.memory": "81559"}
GKE_L4 = {"cloud.google.com/gke-accelerator": "nvidia-l4", "pool": "small"}
AWS_T4 = {
    "karpenter.k8s.aws/instance-gpu-name": "t4",
    "karpenter.k8s.aws/instance-gpu-memory": "16384",
}


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("H100-80GB", ["h100", "H100 80GB", "h100_80g", "H10080GB", "NVIDIA-H100-80GB-HBM3"]),
        ("H100-NVL-94GB", ["NVIDIA H100 NVL", "h100-94gb"]),
        ("A100-40GB", ["nvidia-tesla-a100", "A100-PCIE-40GB"]),
        ("A100-80GB", ["NVIDIA-A100-SXM4-80GB", "a100-80", "A100 80 GiB"]),
        ("A10G-24GB", ["a10g"]),
        ("L4-24GB", ["nvidia-l4", "NVIDIA-L4-SHARED"]),
        ("L40S-48GB", ["L40s"]),
        ("RTX-4090-24GB", ["rtx4090", "4090", "NVIDIA GeForce RTX 4090"]),
        ("A6000-48GB", ["NVIDIA RTX A6000"]),
        ("MI300X-192GB", ["MI 300X", "AMD Instinct MI300X"]),
        (None, ["A100 1g.5gb", "GRID A100-20C", "A10-4Q", "RTX 4090 Laptop GPU"]),
        (None, ["", "A100-60GB", "A1000", "RTX 6000", "A100-SXM4-40GB-MIG-1g.5gb"]),
    ],
)
def test_spellings(name, spellings):
    assert {getattr(find(spelling), "name", None) for spelling in spellings} == {name}


def test_each_row_is_found_by_its_own_name():
    assert [find(gpu.name) for gpu in GPUS] == list(GPUS)


@pytest.mark.parametrize("size", ["24", "24Gi", "24 GB", "24.0gib", "24576Mi"])
def test_gpu_memory(size):
    assert from_flags("", size).memory == 24 * GIB
    assert from_flags("t4", size).capability == 7.5


def names(nodes, pod=None, resource="nvidia.com/gpu"):
    return [gpu.name for gpu in gpus_for(pod or {}, resource, nodes)]


def test_each_kind_of_gpu_in_a_cluster_comes_once():
    assert names([H100, GKE_L4, {}, H100, AWS_T4]) == ["T4-16GB", "L4-24GB", "H100-80GB"]


def test_only_the_nodes_that_the_pod_may_run_on_count():
    rule = {"key": "pool", "operator": "NotIn", "values": ["small"]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}
    away = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    assert names([H100, GKE_L4], {"affinity": away}) == ["H100-80GB"]
    assert names([H100, GKE_L4], {"nodeSelector": {"pool": "small"}}) == ["L4-24GB"]


def test_a_gpu_that_the_table_lacks_goes_by_its_labels():
    labels = {"product": "NVIDIA-X1", "memory": "65536", "compute.major": "13"}
    (gpu,) = gpus_for({}, "", [{f"nvidia.com/gpu.{key}": v for key, v in labels.items()}])
    assert (gpu.name, round(gpu.memory / GIB, 1), gpu.capability) == ("NVIDIA-X1", 63.5, 13)


def test_a_slice_has_only_its_own_memory():
    mixed = H100 | {"nvidia.com/mig-1g.10gb.memory": "9984"}
    single = {"nvidia.com/gpu.product": "H100-MIG-1g.10gb", "nvidia.com/gpu.memory": "9984"}
    assert names([mixed]) == ["H100-80GB"]
    for resource, node in (("nvidia.com/mig-1g.10gb", mixed), ("nvidia.com/gpu", single)):
        (gpu,) = gpus_for({}, resource, [node])
        assert 9 * GIB < gpu.memory < 10 * GIB
