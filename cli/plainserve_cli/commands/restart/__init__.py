"""`plainserve restart`: replaces a model's pods as an update would. These are its arguments."""

from typing import Annotated

import typer

from plainserve_cli.exits import exit_on_error


def restart(
    model: Annotated[
        str, typer.Argument(metavar="[KIND/]NAME", help="KIND is modelbooster or modelserving.")
    ],
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Look here, not in the context's namespace.")
    ] = "",
    context: Annotated[str, typer.Option(help="The kubeconfig context to use.")] = "",
) -> None:
    """Replace a model's pods, within the limits of its rolloutStrategy. It does not wait.

    Exit codes: 0 begun, 1 refused, 2 bad usage, 4 no such model or namespace, 5 cannot reach the cluster.
    """  # noqa: E501 - the help keeps line breaks
    import asyncio

    from plainserve_cli.commands.restart.run import run
    from plainserve_cli.reports.query import parse_own_model

    with exit_on_error("restart"):
        asyncio.run(run(parse_own_model(model, namespace, context)))
