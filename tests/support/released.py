"""Runs the services of a release, straight from this repository's history."""

import io
import os
import subprocess
import sys
import tarfile

import pytest
import yaml

from plainserve_localcluster.services import script
from tests.support.upstream import REPO

OLDEST_RELEASE = "8605d913ed223ad02dafe7fb965fa6f172409257"
LATEST_RELEASE = "50e85232ac847fe9bbd246f3fa029ed9ef664019"
_PACKAGES = ("lib", "agent", "services/failure-extractor", "services/serving", "services/booster")


def check_out(folder, *more, release=OLDEST_RELEASE):
    # 8605d91 has no agent.
    paths = _git("ls-tree", "--name-only", release, *_PACKAGES).decode().split()
    with tarfile.open(fileobj=io.BytesIO(_git("archive", release, *paths, *more))) as files:
        files.extractall(folder, filter="data")
    return folder


def crds(release):
    paths = (f"deploy/crds/{plural}.yaml" for plural in ("modelboosters", "modelservings"))
    return [yaml.load(_git("show", f"{release}:{path}"), yaml.CSafeLoader) for path in paths]


def _git(*arguments):
    result = subprocess.run(["git", "-C", REPO, *arguments], capture_output=True, check=False)
    if result.returncode:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("this checkout lacks the releases; run: git fetch --unshallow")
    return result.stdout


def run_released(stack, checkout, *booster_flags):
    _restart(stack, checkout, booster_flags)


def run_present(stack, *booster_flags):
    _restart(stack, None, booster_flags)


def restart_booster(stack, *flags):
    """Gives the present booster other image flags."""
    stack.services.booster.stop()
    start(stack, "booster", None, *flags)
    stack.services.booster.wait_ready()


def stop(stack):
    for service in stack.services.all.values():
        service.stop()


def start(stack, name, checkout, *booster_flags):
    """Starts one service that is stopped, with a checkout's code, or with None the present code."""
    service = stack.services.all[name]
    flags = [a for a in service.command if a.startswith("--") and not _is_for_images(a)]
    released = [sys.executable, "-c", f"from plainserve_{name}.main import main; main()"]
    program = released if checkout else [script(f"plainserve-{name}")]
    service.command = [*program, *flags, *(booster_flags if name == "booster" else ())]
    folders = (str(checkout / package) for package in _PACKAGES) if checkout else ()
    service.env["PYTHONPATH"] = os.pathsep.join(folders)
    # A release's own errors cannot be mended, so they stay out of the log that tests check.
    service.log = service.log.with_name(f"{name}-released.log" if checkout else f"{name}.log")
    service.start()


def _restart(stack, checkout, booster_flags):
    stop(stack)
    for name in stack.services.all:
        start(stack, name, checkout, *booster_flags)
    for service in stack.services.all.values():
        service.wait_ready()


def _is_for_images(flag):
    return flag.startswith(("--helper-", "--downloader-", "--runtime-"))
