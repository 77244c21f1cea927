"""plainserve-download on a folder that is not empty: whole, damaged, shared or read-only."""

import fcntl
import json
import os
import signal

import pytest

from plainserve_localcluster.processes import wait_until
from tests.support.downloads import MODEL, NEWER, SAMPLE_BYTES, WEIGHTS, finish, write
from tests.support.hub import FaultyHub

# Larger than the files that are read again on every run.
LARGE = MODEL | {WEIGHTS: MODEL[WEIGHTS] * 6}


def identities(download):
    files = (download.folder / name for name in download.files())
    return {file.name: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files}


def test_a_folder_that_an_engine_reads_directly_is_never_refreshed(hub, download, tmp_path):
    download.succeed()
    before, sent = identities(download), hub.sent.total()
    hub.publish("org/model", write(tmp_path / "newer", NEWER))
    assert download.succeed() == MODEL
    assert (identities(download), hub.sent.total()) == (before, sent)


def test_a_copied_cache_needs_no_network(hub, download, tmp_path):
    hub.publish("org/model", write(tmp_path / "large", LARGE))
    download.succeed()
    hub.fail("/", answer=(503, b""))
    os.utime(download.folder / WEIGHTS, (0, 0))
    assert download.succeed() == LARGE


@pytest.mark.parametrize("files", [MODEL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.unlink(),
        lambda file: os.truncate(file, 1000),
        lambda file: file.write_bytes(bytes(file.stat().st_size)),
    ],
    ids=["deleted", "cut", "overwritten"],
)
def test_a_damaged_file_is_mended_to_the_version_that_it_had(
    hub, download, tmp_path, files, damage
):
    hub.publish("org/model", write(tmp_path / "first", files))
    download.succeed()
    hub.publish("org/model", write(tmp_path / "newer", NEWER))
    damage(download.folder / WEIGHTS)
    assert download.succeed() == files
    assert hub.sent["config.json"] == len(MODEL["config.json"])


def test_a_damaged_record_costs_no_download(hub, download):
    download.succeed()
    sent = hub.sent.total()
    (download.folder / ".plainserve/record.json").write_text("{")
    assert (download.succeed(), hub.sent.total()) == (MODEL, sent + SAMPLE_BYTES)


def test_what_kthena_downloaded_is_checked_and_kept(hub, download):
    write(download.folder, MODEL | {"config.json": bytes(len(MODEL["config.json"]))})
    assert download.succeed() == MODEL
    assert hub.sent == {"config.json": len(MODEL["config.json"]), WEIGHTS: SAMPLE_BYTES}


def test_an_unfinished_download_does_not_mix_two_commits(hub, download, tmp_path):
    hub.fail(WEIGHTS, times=1, cut=500_000)
    hub.fail(f"/{WEIGHTS}", answer=(503, b""))
    download.run(retry_seconds=2)
    assert download.partial_bytes() == 500_000
    hub.heal()
    newer = NEWER | {"config.json": MODEL["config.json"].upper()}
    hub.publish("org/model", write(tmp_path / "newer", newer))
    assert (download.succeed(), download.partial_bytes()) == (newer, 0)


def shards(count):
    names = (f"model-{n:05}-of-{count:05}.safetensors" for n in range(1, count + 1))
    return {"config.json": b"{}"} | {name: name.encode() for name in names}


@pytest.mark.parametrize("begun_by", ["us", "the release", "the release, which also finished"])
def test_no_shard_of_a_commit_that_was_given_up_stays(hub, download, tmp_path, release, begun_by):
    first = download if begun_by == "us" else download.as_released(release)
    hub.publish("org/model", write(tmp_path / "three", shards(3)))
    hub.fail("00003-of", answer=(503, b""))
    assert first.run(retry_seconds=2).code == 1
    assert len(download.files()) == 3
    hub.publish("org/model", write(tmp_path / "two", shards(2)))
    if "finished" in begun_by:
        assert len(first.succeed()) == 5
    assert download.succeed() == shards(2)


def test_another_programs_shards_are_neither_mixed_in_nor_deleted(hub, download, tmp_path):
    hub.publish("org/model", write(tmp_path / "two", shards(2)))
    write(download.folder, shards(3))
    assert (download.run().cause, download.files()) == ("CacheConflict", shards(3))


def test_a_stored_template_goes_on_with_the_releases_folder(hub, download, tmp_path, release):
    old = download.as_released(release)
    old.succeed()
    before = identities(download)
    hub.publish("org/model", write(tmp_path / "newer", NEWER))
    hub.fail("/", answer=(503, b""))
    assert download.succeed() == MODEL
    hub.heal()
    assert (download.succeed(), old.succeed(), identities(download)) == (MODEL, MODEL, before)


def test_what_the_release_took_for_a_whole_model_is_judged_again(hub, download, tmp_path, release):
    files = {"config.json": b"{}", "pytorch_model.bin": b"body", "head.safetensors": b"head"}
    hub.publish("org/model", write(tmp_path / "headed", files))
    assert "pytorch_model.bin" not in download.as_released(release).succeed()
    assert download.succeed() == files


@pytest.mark.parametrize("filled_by", ["us", "the release"])
def test_another_endpoint_does_not_get_the_folder(download, tmp_path, release, filled_by):
    (download if filled_by == "us" else download.as_released(release)).succeed()
    with FaultyHub() as other:
        other.publish("org/model", write(tmp_path / "other", NEWER))
        assert download.run(HF_ENDPOINT=other.url).cause == "CacheConflict"
    assert download.files() == MODEL


def test_a_mirror_gets_the_folder_only_if_it_has_the_bytes(hub, download):
    download.succeed()
    with FaultyHub() as mirror:
        mirror.repositories = hub.repositories
        mirror.fail(WEIGHTS, corrupt=True, times=1)
        assert download.run(HF_ENDPOINT=mirror.url).cause == "CacheConflict"
        assert download.succeed(HF_ENDPOINT=mirror.url) == MODEL
        assert mirror.sent == {WEIGHTS: 2 * SAMPLE_BYTES}


@pytest.mark.parametrize("filled_by", ["us", "the release", "kthena"])
def test_a_gated_model_in_the_cache_needs_a_token(hub, download, release, filled_by):
    hub.token, hub.lists_for_anyone = "hf_right", True
    if filled_by == "kthena":
        write(download.folder, MODEL)
    else:
        filler = download if filled_by == "us" else download.as_released(release)
        filler.succeed(HF_TOKEN="hf_right")
    assert download.run().cause == "GatedModel"
    assert download.succeed(HF_TOKEN="hf_right") == MODEL


def test_in_an_outage_only_those_start_whom_the_hub_has_let_in(hub, download):
    hub.token = "hf_right"
    download.succeed(HF_TOKEN="hf_right")
    hub.token = ""
    hub.fail("/", answer=(503, b""))
    assert download.succeed(HF_TOKEN="hf_right", retry_seconds=3600) == MODEL
    for token in (None, "hf_other"):
        assert download.run(HF_TOKEN=token, retry_seconds=1).cause == "HubUnreachable"
    notes = (path for path in download.folder.rglob("*") if path.is_file())
    assert not any(b"hf_right" in bytes(path) + path.read_bytes() for path in notes)


def test_a_token_that_was_refused_does_not_come_back_in_an_outage(hub, download):
    download.succeed(HF_TOKEN="hf_old")
    hub.token = "hf_new"
    assert download.run(HF_TOKEN="hf_old").cause == "GatedModel"
    hub.token = ""
    hub.fail("/", answer=(503, b""))
    assert download.run(HF_TOKEN="hf_old", retry_seconds=1).cause == "HubUnreachable"


def test_what_was_fetched_with_no_token_serves_anyone_in_an_outage(hub, download):
    download.succeed()
    hub.fail("/", answer=(503, b""))
    assert download.succeed(HF_TOKEN="hf_any", retry_seconds=3600) == MODEL


def test_another_revision_does_not_replace_a_whole_model(hub, download, tmp_path):
    download.succeed()
    hub.publish("org/model", write(tmp_path / "newer", NEWER), "v2")
    assert (download.run(HF_REVISION="v2").cause, download.files()) == ("CacheConflict", MODEL)
    download.folder = tmp_path / "own"
    assert download.succeed(HF_REVISION="v2") == NEWER


def test_a_second_quantisation_joins_the_first(hub, download, tmp_path):
    quantised = {"m-Q4.gguf": b"four", "m-Q8.gguf": b"eight"}
    hub.publish("org/model", write(tmp_path / "gguf", quantised))
    assert download.run("--single-gguf").cause == "ModelFileAmbiguous"
    assert download.succeed("--include=*Q4*") == {"m-Q4.gguf": b"four"}
    assert download.succeed("--include=*Q8*") == quantised


def test_pods_that_share_a_cache_fetch_each_file_once(hub, download):
    hub.fail(WEIGHTS, throttle=0.02)
    results = map(finish, [download.start() for _ in range(4)])
    assert [result.code for result in results] == [0] * 4
    assert download.files() == MODEL
    assert +hub.sent == {name: len(content) for name, content in MODEL.items() if content}


@pytest.mark.parametrize("sign", ["recent touch", "flock"])
def test_it_waits_for_kthenas_lock(hub, download, sign):
    lock = write(download.folder, {".lock": b"1"}) / ".lock"
    with lock.open() as holder:
        if sign == "flock":
            os.utime(lock, (0, 0))
            fcntl.flock(holder, fcntl.LOCK_EX)
        process = download.start()
        assert process.stderr.readline().startswith("Waiting for another download")
        assert hub.requests == []
        lock.unlink()
    assert (finish(process).code, download.files()) == (0, MODEL)


def test_it_holds_the_lock_as_kthena_expects_and_a_dead_holders_lapses(hub, download):
    hub.fail(WEIGHTS, hang=1_000_000, times=1)
    process, lock = download.start(retry_seconds=3600), download.folder / ".lock"
    wait_until(lambda: hub.sent[WEIGHTS], "the download to begin")
    os.utime(lock, (0, 0))
    wait_until(lambda: lock.stat().st_mtime, "the lock to be touched")
    with lock.open() as other, pytest.raises(BlockingIOError):
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    process.send_signal(signal.SIGKILL)
    finish(process)
    os.utime(lock, (0, 0))
    assert download.succeed() == MODEL


def test_it_gives_up_on_a_holder_that_is_frozen(hub, download):
    hub.fail(WEIGHTS, hang=1_000_000, times=1)
    holder = download.start(retry_seconds=3600)
    wait_until(lambda: hub.sent[WEIGHTS], "the download to begin")
    holder.send_signal(signal.SIGSTOP)
    try:
        assert download.with_fast_clock(16).run(retry_seconds=1).cause == "CacheLocked"
    finally:
        holder.send_signal(signal.SIGCONT)
        hub.heal()
    assert (finish(holder).code, download.files()) == (0, MODEL)


def test_it_outwaits_its_retry_time_for_a_holder_that_gets_on(hub, download):
    hub.fail(WEIGHTS, throttle=0.125)  # nearly 6 s, and 23 s by the other's clock
    holder = download.start()
    wait_until(lambda: hub.sent[WEIGHTS], "the download to begin")
    assert download.with_fast_clock(4).succeed(retry_seconds=8) == MODEL
    assert finish(holder).code == 0


@pytest.fixture
def read_only(download):
    """Takes away the right to write, also from root."""

    def restrict():
        download.folder.mkdir(parents=True, exist_ok=True)
        for folder in (download.folder, *download.folder.rglob("*/")):
            folder.chmod(0o555)
        if os.geteuid() == 0:
            download.prefix = ["/usr/bin/setpriv", "--bounding-set=-dac_override"]

    return restrict


def test_a_folder_that_it_may_not_write_to_fails_at_once(hub, download, read_only):
    read_only()
    assert (download.run().cause, hub.requests) == ("PathNotWritable", [])


@pytest.mark.parametrize("filled_by", ["us", "kthena"])
def test_a_whole_cache_need_not_be_writable(download, read_only, filled_by):
    download.succeed() if filled_by == "us" else write(download.folder, MODEL)
    read_only()
    assert download.succeed() == MODEL


def test_half_a_cache_that_it_may_not_write_to_fails(download, read_only):
    write(download.folder, {"config.json": MODEL["config.json"]})
    read_only()
    assert download.run().cause == "PathNotWritable"


def test_a_stored_template_outlasts_a_squashed_history(hub, download, tmp_path, release):
    download.as_released(release).succeed()
    commit = json.loads((download.folder / ".plainserve/record.json").read_text())["commit"]
    hub.publish("org/model", write(tmp_path / "squashed", MODEL | {"config.json": b'{"a": 1}'}))
    hub.fail(commit, answer=(404, b"{}", {"X-Error-Code": "RevisionNotFound"}))
    assert download.succeed() == MODEL
    assert download.succeed() == MODEL
