"""Finds the one ModelBooster or ModelServing that `wait` or `restart` is asked about."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator
from http import HTTPStatus
from importlib import metadata

import msgspec

from plainserve.kube.client import Client
from plainserve.kube.connection import Connection
from plainserve.kube.errors import ApiError, KubeError
from plainserve_cli.commands.why import options
from plainserve_cli.commands.why.adapters.ours import BoosterView, ServingView
from plainserve_cli.commands.why.loader import ModelLoader
from plainserve_cli.commands.why.nothing_found import explain_absence
from plainserve_cli.commands.why.options import Options
from plainserve_cli.exits import Exit, WhyError

OurView = BoosterView | ServingView
_OURS = (BoosterView, ServingView)


def parse(model: str, namespace: str, context: str) -> Options:
    if not model:
        raise WhyError("name a model", Exit.USAGE)
    kind, slash, _ = model.rpartition("/")
    if slash and not any(_is_named(view, kind) for view in _OURS):
        raise WhyError(f"the kind must be modelbooster or modelserving, not {kind!r}", Exit.USAGE)
    asked = options.parse(
        model, namespace, context, everywhere=False, read_logs=True, only_failing=False
    )
    return dataclasses.replace(asked, adapters=asked.adapters if slash else _OURS)


def _is_named(view: type[OurView], text: str) -> bool:
    word = text.lower().partition(".")[0]
    return word in (view.kind.name.lower(), view.kind.plural, *view.short_names)


@contextlib.asynccontextmanager
async def connected(command: str, asked: Options) -> AsyncIterator[Client]:
    agent = f"plainserve-{command}/{metadata.version('plainserve')}"
    try:
        connection = await Connection.open(agent, asked.context or None, like_kubectl=True)
    except KubeError as error:
        raise WhyError(str(error), Exit.CANNOT_READ) from error
    try:
        yield Client(connection)
    finally:
        await connection.close()


async def find(client: Client, asked: Options) -> OurView:
    """The model as it is now, with its child and its pods."""
    loader = ModelLoader(client, asked)
    try:
        views = [view for view in await loader.load() if isinstance(view, _OURS)]
        if not views and (loader.forbidden or await loader.namespace_exists() is False):
            await explain_absence(client, loader, asked)
    except KubeError as error:
        refused = isinstance(error, ApiError) and error.code == HTTPStatus.UNAUTHORIZED
        problem = "the cluster refused your credentials" if refused else str(error)
        raise WhyError(problem, Exit.CANNOT_READ) from error
    except msgspec.DecodeError as error:
        problem = f"cannot understand the answer of {client.connection.host}: {error}"
        raise WhyError(problem, Exit.CANNOT_READ) from error
    if not views:
        what = " or ".join(adapter.kind.name for adapter in asked.adapters)
        raise WhyError(f"there is no {what} {asked.name} in {loader.place}", Exit.NOT_FOUND)
    if len(views) > 1:
        problem = f"both kinds have a model {asked.name}; write mb/{asked.name} or ms/{asked.name}"
        raise WhyError(problem, Exit.USAGE)
    return views[0]
