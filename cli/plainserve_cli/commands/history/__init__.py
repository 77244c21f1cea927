"""`plainserve history`: lists a model's last revisions. These are its arguments."""

from typing import Annotated

import typer

from plainserve_cli import terminal
from plainserve_cli.exits import exit_on_error
from plainserve_cli.terminal import Format


def history(
    model: Annotated[
        str, typer.Argument(metavar="[KIND/]NAME", help="KIND is modelbooster or modelserving.")
    ],
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Look here, not in the context's namespace.")
    ] = "",
    context: Annotated[str, typer.Option(help="The kubeconfig context to use.")] = "",
    output: Annotated[
        Format, typer.Option("--output", "-o", help="For people or for programs.")
    ] = Format.TEXT,
) -> None:
    """List a model's last ten revisions, with their time, changes and outcome. It only reads.

    Exit codes: 0 listed, 2 bad usage, 4 no such model or namespace, 5 cannot read the cluster.
    """
    import asyncio

    from plainserve_cli.commands.history.run import run
    from plainserve_cli.reports.query import parse_own_model

    terminal.replace_unencodable()
    with exit_on_error("history"):
        asyncio.run(run(parse_own_model(model, namespace, context), as_json=output is Format.JSON))
