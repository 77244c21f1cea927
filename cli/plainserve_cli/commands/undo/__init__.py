"""`plainserve undo`: writes an earlier spec back. These are its arguments."""

from typing import Annotated

import typer

from plainserve_cli import terminal
from plainserve_cli.exits import exit_on_error


def undo(
    model: Annotated[
        str, typer.Argument(metavar="[KIND/]NAME", help="KIND is modelbooster or modelserving.")
    ],
    to: Annotated[
        str | None,
        typer.Option(
            metavar="REVISION",
            help="A revision that plainserve history lists. By default the one that last served, "
            "or the one before it if that has the present spec.",
        ),
    ] = None,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Look here, not in the context's namespace.")
    ] = "",
    context: Annotated[str, typer.Option(help="The kubeconfig context to use.")] = "",
) -> None:
    """Write an earlier spec back, with the present replica counts. It does not wait.

    Exit codes: 0 written or nothing to change, 1 refused, 2 bad usage, 4 no such model, namespace or revision, 5 cannot read the cluster.
    """  # noqa: E501 - the help keeps line breaks
    import asyncio

    from plainserve_cli.commands.undo.run import run
    from plainserve_cli.reports.query import parse_own_model

    terminal.replace_unencodable()
    with exit_on_error("undo"):
        asyncio.run(run(parse_own_model(model, namespace, context), to))
