import pytest

from tests.support.downloads import MODEL, Download, write
from tests.support.hub import FaultyHub
from tests.support.released import LATEST_RELEASE, check_out


@pytest.fixture
def hub(tmp_path):
    with FaultyHub() as running:
        running.publish("org/model", write(tmp_path / "published", MODEL))
        yield running


@pytest.fixture
def download(hub, tmp_path):
    return Download("hf://org/model", tmp_path / "cache/model", HF_ENDPOINT=hub.url)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A checkout of the oldest release that has our downloader."""
    return check_out(tmp_path_factory.mktemp("release"), release=LATEST_RELEASE)
