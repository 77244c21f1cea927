"""plainserve-download against a real S3 server, and against stand-ins for the clouds' own APIs."""

import contextlib
import hashlib
import http.server
import itertools
import json
import socket
import socketserver
import threading
import uuid
from urllib.parse import unquote, urlsplit

import pytest

from benchmarks.s3_server import ACCESS_KEY, BUCKET, SECRET_KEY, running_s3
from plainserve_localcluster.processes import free_port
from tests.support.downloads import MODEL, NEWER, WEIGHTS, Download, write

NO_KEYS = {"ACCESS_KEY": None, "SECRET_KEY": None}
ODD = {"a b/é #1+.txt": b"odd"}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3")) as running:
        yield running


@pytest.fixture
def upload(s3):
    prefix = uuid.uuid4().hex

    def put(files):
        for name, content in files.items():
            s3[1].put(f"{prefix}/{name}", content)
        return prefix

    return put


@pytest.fixture
def download(s3, upload, tmp_path):
    keys = {"ACCESS_KEY": ACCESS_KEY, "SECRET_KEY": SECRET_KEY}
    return Download(f"s3://{BUCKET}/{upload(MODEL)}/", tmp_path / "model", ENDPOINT=s3[0], **keys)


@contextlib.contextmanager
def serving(server):
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def stand_in(answer):
    """An HTTP server. `answer(request)` gives the status, the body and further headers."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, headers = answer(self)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def do_PUT(self):
            self.do_GET()

        def do_HEAD(self):
            self.do_GET()

    return serving(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))


def cutting_relay(endpoint, after):
    """Passes connections on to the endpoint, and cuts each after so many bytes of answers."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(endpoint).port)) as server:
                threading.Thread(target=pump, args=[self.request, server], daemon=True).start()
                pump(server, self.request, after)

    def pump(source, target, left=2**40):
        with contextlib.suppress(OSError):
            while left and (data := source.recv(min(left, 65536))):
                target.sendall(data)
                left -= len(data)
            target.shutdown(socket.SHUT_RDWR)

    return serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))


@pytest.mark.parametrize("scheme", ["s3", "obs"])
def test_a_folder_arrives_without_its_neighbours_or_other_formats(s3, download, upload, scheme):
    prefix = upload(ODD | {"pytorch_model.bin": b"again", ".lock": b"1"})
    s3[1].put(f"{prefix}-neighbour/{WEIGHTS}", b"another model")
    download.source = download.source.replace("s3", scheme, 1)
    assert download.succeed() == MODEL | ODD


def test_one_object_arrives(download):
    download.source += WEIGHTS
    assert download.succeed() == {WEIGHTS: MODEL[WEIGHTS]}


def test_the_standard_variables_and_the_credentials_file(s3, download, tmp_path):
    standard = NO_KEYS | {"ENDPOINT": None, "AWS_ENDPOINT_URL": s3[0]}
    keys = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": f"{SECRET_KEY}\n"}
    assert download.succeed(**standard, **keys) == MODEL
    file, download.folder = tmp_path / "credentials", tmp_path / "second"
    lines = ("[team]", f"aws_access_key_id={ACCESS_KEY}", f"aws_secret_access_key={SECRET_KEY}")
    file.write_text("\r\n".join(lines), encoding="utf-8-sig")
    profile = {"AWS_SHARED_CREDENTIALS_FILE": str(file), "AWS_PROFILE": "team"}
    assert download.succeed(**standard, **profile) == MODEL


@pytest.mark.parametrize("faults", [[], [503, 429]], ids=["at once", "after an outage"])
def test_an_eks_pod_identity_gives_the_keys(download, tmp_path, faults):
    faults = iter(faults)
    (tmp_path / "token").write_text("projected")
    keys = {"AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY, "Token": ""}
    body = json.dumps(keys | {"Expiration": "2100-01-01T00:00:00Z"}).encode()

    def agent(request):
        if status := next(faults, None):
            return status, b"", {}
        return (
            (200, body, {}) if request.headers["Authorization"] == "projected" else (403, b"", {})
        )

    with stand_in(agent) as url:
        identity = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{url}/v1/credentials",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(tmp_path / "token"),
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": url,
        }
        assert download.succeed(**NO_KEYS, **identity) == MODEL


@pytest.mark.parametrize(
    "env",
    [{"SECRET_KEY": "wrong"}, {"ACCESS_KEY": "unknown"}, {"SECRET_KEY": None}, NO_KEYS],
    ids=["wrong secret", "unknown key", "half", "none"],
)
def test_bad_keys_fail_and_good_ones_heal(download, env):
    assert download.run(**env).cause == "StorageCredentialsInvalid"
    assert download.succeed() == MODEL


def test_a_node_without_a_role_is_a_lack_of_keys(download):
    with stand_in(lambda _: (404, b"", {})) as url:
        node = {"AWS_EC2_METADATA_DISABLED": None, "AWS_EC2_METADATA_SERVICE_ENDPOINT": url}
        assert download.run(**NO_KEYS, **node).cause == "StorageCredentialsInvalid"


@pytest.mark.parametrize("source", [f"s3://{BUCKET}/no/such/folder", "s3://no-such-bucket/model"])
def test_what_does_not_exist(download, source):
    download.source = source
    assert download.run().cause == "ModelNotFound"


def test_obs_sends_no_keys_to_aws(download):
    download.source = "obs://bucket/model"
    result = download.run(ENDPOINT=None)
    assert (result.cause, "ENDPOINT" in result.log) == ("StorageSyncFailed", True)


def test_a_whole_cache_outlasts_its_store_for_the_keys_that_filled_it(s3, download):
    with cutting_relay(s3[0], after=2**40) as url:
        download.succeed(ENDPOINT=url)
    assert download.succeed(ENDPOINT=url, retry_seconds=3600) == MODEL
    closed = f"http://127.0.0.1:{free_port()}"
    for other in ({"ENDPOINT": url, "SECRET_KEY": "wrong"}, {"ENDPOINT": closed}):
        assert download.run(**other, retry_seconds=1).cause == "HubUnreachable"


@pytest.mark.parametrize("filled_by", ["us", "the release"])
def test_a_whole_cache_is_only_for_those_who_may_read_its_bucket(download, release, filled_by):
    (download if filled_by == "us" else download.as_released(release)).succeed()
    assert download.run(**NO_KEYS).cause == "StorageCredentialsInvalid"
    assert download.succeed() == MODEL


def test_another_store_with_the_same_path_does_not_get_the_folder(tmp_path):
    download = Download("s3://bucket/model", tmp_path)
    with stand_in(store_with(MODEL)) as first, stand_in(store_with(NEWER)) as second:
        download.succeed(ENDPOINT=first)
        assert download.run(ENDPOINT=second).cause == "CacheConflict"


def test_a_pinned_pod_gets_the_upload_that_its_fellows_have_or_none(download, upload, tmp_path):
    links, log = tmp_path / "links", tmp_path / "log"
    flags = f"--link-dir={links}", f"--termination-log={log}"
    download.succeed(*flags)
    pin = {"PLAINSERVE_MODEL_COMMIT": log.read_text().removeprefix("commit ")}
    upload({WEIGHTS: NEWER[WEIGHTS]})
    for variables, files in (({}, NEWER), (pin, MODEL)):
        download.succeed(*flags, **variables)
        assert {path.name: path.read_bytes() for path in links.iterdir()} == files
    download.folder = tmp_path / "another node"
    assert download.run(*flags, **pin).cause == "PinnedCommitGone"


def test_connections_that_are_cut_are_resumed(s3, download):
    with cutting_relay(s3[0], after=1_300_000) as url:
        result = download.run(ENDPOINT=url)
    assert (result.code, download.files()) == (0, MODEL)
    assert "trying again" in result.log


def test_a_file_that_is_damaged_in_the_cache_is_mended(download):
    download.succeed()
    (download.folder / WEIGHTS).write_bytes(MODEL[WEIGHTS][::-1])
    assert download.succeed() == MODEL


def test_a_new_upload_does_not_get_mixed_into_a_whole_model(download, upload):
    download.succeed()
    upload({WEIGHTS: MODEL[WEIGHTS][::-1]})
    assert download.succeed() == MODEL
    (download.folder / WEIGHTS).unlink()
    assert download.run().cause == "CacheConflict"


def bucket_api(request):
    """The XML API that S3 and Google Cloud Storage share, for gs://bucket/model."""
    modified = "<LastModified>2026-01-01T00:00:00Z</LastModified>"
    if "list-type" in request.path:
        objects = "".join(
            f"<Contents><Key>model/{name}</Key><Size>{len(content)}</Size>{modified}</Contents>"
            for name, content in MODEL.items()
        )
        return 200, f"<ListBucketResult>{objects}</ListBucketResult>".encode(), {}
    content = MODEL.get(unquote(request.path).rpartition("/")[2], b"")
    found = {"ETag": '"1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
    return 200, content, found


def test_requests_are_signed_for_the_region_that_the_bucket_is_in(tmp_path):
    def far_away(request):
        signed_for_it = "/eu-north-1/s3/" in request.headers.get("Authorization", "")
        return (
            bucket_api(request)
            if signed_for_it
            else (403, b"", {"x-amz-bucket-region": "eu-north-1"})
        )

    with stand_in(far_away) as url:
        download = Download("s3://bucket/model", tmp_path, ACCESS_KEY="a", SECRET_KEY="b")
        assert download.succeed(ENDPOINT=url) == MODEL


@pytest.mark.parametrize("bound", [True, False])
def test_google_cloud_storage_with_a_workload_identity(tmp_path, bound):
    def google(request):
        if "computeMetadata" in request.path:
            token = b'{"access_token": "granted", "expires_in": 3600}'
            return (200, token, {}) if bound else (404, b"", {})
        allowed = request.headers["Authorization"] == "Bearer granted"
        return bucket_api(request) if allowed else (401, b"", {})

    with stand_in(google) as url:
        host = url.removeprefix("http://")
        metadata = {"GCE_METADATA_HOST": host, "GCE_METADATA_IP": host, "NO_GCE_CHECK": None}
        download = Download("gs://bucket/model", tmp_path, GOOGLE_BASE_URL=url, **metadata)
        if bound:
            assert download.succeed() == MODEL
        else:
            assert download.run().cause == "StorageCredentialsInvalid"


def test_an_emulator_of_google_cloud_storage(tmp_path):
    with stand_in(bucket_api) as url:
        assert Download("gs://bucket/model", tmp_path, STORAGE_EMULATOR_HOST=url).succeed() == MODEL


@pytest.mark.parametrize("theirs", [MODEL, NEWER], ids=["right", "wrong"])
def test_another_programs_file_is_kept_only_if_it_is_right(download, theirs):
    before = (write(download.folder, theirs) / WEIGHTS).stat().st_ino
    assert download.succeed() == MODEL
    assert ((download.folder / WEIGHTS).stat().st_ino == before) == (theirs is MODEL)


def md5(content):
    return hashlib.md5(content).hexdigest()


def store_with(files, etag=md5, damaged=(), headers=None):
    """Its ETags are `etag(content)`. Each item of `damaged` spoils one copy of WEIGHTS."""
    damaged = iter(damaged)

    def answer(request):
        if "list-type" in request.path:
            objects = "".join(
                f"<Contents><Key>model/{name}</Key><Size>{len(content)}</Size><ETag>"
                f'"{etag(content)}"</ETag><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>'
                for name, content in files.items()
            )
            return 200, f"<ListBucketResult>{objects}</ListBucketResult>".encode(), {}
        name = urlsplit(request.path).path.partition("/model/")[2]
        content = files.get(name, b"")
        found = {"ETag": f'"{etag(content)}"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        if request.command == "GET" and name == WEIGHTS and next(damaged, False):
            content = content[::-1]
        return 200, content, found | (headers or {})

    return answer


def test_an_object_must_match_the_stores_checksum(tmp_path):
    download = Download("s3://bucket/model", tmp_path / "first")
    with stand_in(store_with(MODEL, damaged=itertools.repeat(True))) as url:
        assert download.run(ENDPOINT=url).cause == "CorruptWeights"
    download.folder = tmp_path / "second"
    with stand_in(store_with(MODEL, damaged=[True])) as url:
        assert download.succeed(ENDPOINT=url) == MODEL


@pytest.mark.parametrize("part_bytes", [5 * 2**20, 6_000_000], ids=["usual", "odd"])
def test_an_upload_in_parts_is_checked_too(s3, download, upload, part_bytes):
    files = MODEL | {WEIGHTS: MODEL[WEIGHTS] * 4 + b"end"}
    key = f"{upload({})}/{WEIGHTS}"
    s3[1].put(key, files[WEIGHTS], use_multipart=True, chunk_size=part_bytes)
    result = download.run()
    assert (result.code, download.files()) == (0, files)
    assert ("arrived damaged" in result.log) == (part_bytes == 6_000_000)

    def real(content):
        return s3[1].head(key)["e_tag"].strip('"') if content == files[WEIGHTS] else md5(content)

    with stand_in(store_with(files, real, damaged=[True])) as url:
        other = Download("s3://bucket/model", download.folder.with_name("other"), ENDPOINT=url)
        assert other.succeed() == files


@pytest.mark.parametrize("encrypted", [MODEL, [WEIGHTS]], ids=["all", "one"])
def test_an_etag_that_only_looks_like_a_checksum_fails_nothing(tmp_path, encrypted):
    def etag(content):
        return md5(content + b"key" * any(content == MODEL[name] for name in encrypted))

    kms = {"x-amz-server-side-encryption": "aws:kms"}
    with stand_in(store_with(MODEL, etag, headers=kms)) as url:
        download = Download("s3://bucket/model", tmp_path, ACCESS_KEY="a", SECRET_KEY="b")
        result = download.run(ENDPOINT=url)
    assert (result.code, download.files()) == (0, MODEL)
    assert ("arrived damaged" in result.log) == (encrypted is not MODEL)


@pytest.mark.parametrize("switch", [None, "false"])
def test_obs_has_the_bucket_in_the_host_name(tmp_path, switch):
    def huawei(request):
        if (
            request.headers["Host"] == "bucket.obs.example.test"
            and "/bucket" not in urlsplit(request.path).path
        ):
            return bucket_api(request)
        return 403, b"<Error><Code>VirtualHostDomainRequired</Code></Error>", {}

    # As a proxy, the stand-in gets the requests for any host.
    with stand_in(huawei) as url:
        download = Download("obs://bucket/model", tmp_path, ACCESS_KEY="a", SECRET_KEY="b")
        download.env |= {"HTTP_PROXY": url, "ENDPOINT": "http://obs.example.test"}
        result = download.run(AWS_VIRTUAL_HOSTED_STYLE_REQUEST=switch)
    if switch:
        assert (result.cause, "in the host name" in result.log) == ("StorageSyncFailed", True)
    else:
        assert (result.code, download.files()) == (0, MODEL)


def test_a_type_of_google_credentials_that_is_not_supported_is_named(tmp_path):
    key = write(tmp_path, {"key.json": b'{"type": "external_account"}'}) / "key.json"
    download = Download("gs://bucket/model", tmp_path / "model", GOOGLE_APPLICATION_CREDENTIALS=key)
    result = download.run(STORAGE_EMULATOR_HOST=f"127.0.0.1:{free_port()}", retry_seconds=1)
    assert result.cause == "StorageCredentialsInvalid"
    assert "external_account, which is not supported" in result.log


def test_no_secret_is_quoted_in_an_error(download):
    closed = f"127.0.0.1:{free_port()}"
    logs = [download.run(ENDPOINT=f"http://user:hunter2@{closed}", retry_seconds=1).log]
    logs.append(download.run(AWS_SESSION_TOKEN="hunter2\n").log)
    download.source = "gs://bucket/model"
    result = download.run(GOOGLE_SERVICE_ACCOUNT_KEY='"hunter2"', STORAGE_EMULATOR_HOST=closed)
    assert result.cause == "StorageCredentialsInvalid"
    assert [log for log in (*logs, result.log) if "hunter2" in log or "Panic" in log] == []


def test_results_beside_the_model_make_no_new_commit(tmp_path):
    log = tmp_path / "log"
    with stand_in(store_with(MODEL)) as before:
        Download("s3://bucket/model", tmp_path / "a").succeed(
            f"--termination-log={log}", ENDPOINT=before
        )
    pin = f"--commit={log.read_text().removeprefix('commit ')}", f"--link-dir={tmp_path / 'links'}"
    with stand_in(store_with(MODEL | {"eval/results.json": b"{}"})) as after:
        files = Download("s3://bucket/model", tmp_path / "b").succeed(*pin, ENDPOINT=after)
    assert MODEL.items() <= files.items()
