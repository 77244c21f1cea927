"""plainserve-wait-for-peers, with a process for each pod."""

import subprocess

import pytest

from plainserve_localcluster.processes import free_port
from plainserve_localcluster.services import script


@pytest.fixture
def pod(tmp_path):
    port, started = free_port(), []

    def start(index):
        command = [script("plainserve-wait-for-peers"), f"--port={port}"]
        env = {"GROUP_SIZE": "3", "ENTRY_ADDRESS": "127.0.0.1", "WORKER_INDEX": str(index)}
        command.append(f"--address-file={tmp_path / str(index)}")
        started.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
        assert started[-1].stdout.readline() in (
            "",
            "Waiting until all 3 pods of this engine have their model\n",
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_all_go_when_the_last_has_come(pod, tmp_path):
    early, entry = pod(1), pod(0)
    assert entry.stdout.readline().startswith("1 of 2 workers")
    assert (early.poll(), entry.poll()) == (None, None)
    assert [process.wait(30) for process in (pod(2), early, entry)] == [0, 0, 0]
    assert (tmp_path / "1").read_text() == "127.0.0.1"
    assert pod(1).wait(30) == 0, "a pod whose init containers run again must not wait"


def test_a_worker_that_has_gone_does_not_count(pod):
    entry, lost = pod(0), pod(1)
    assert entry.stdout.readline().startswith("1 of 2 workers")
    lost.terminate()
    assert lost.wait(30) == 143
    other = pod(2)
    assert entry.stdout.readline().startswith("1 of 2 workers")
    assert [process.wait(30) for process in (pod(1), other, entry)] == [0, 0, 0]
