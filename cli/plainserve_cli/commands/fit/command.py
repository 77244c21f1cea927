"""The arguments of `plainserve fit`, and its exit codes."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from plainserve_cli import terminal

_DOES_NOT_FIT = 1
_CANNOT_TELL = 2
_MODELS_HELP = "Files with ModelBoosters, - for standard input, or hf://org/model."


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def fit(
    models: Annotated[list[str], typer.Argument(metavar="FILE...", help=_MODELS_HELP)],
    gpu: Annotated[
        str, typer.Option(help="Such as H100-80GB. By default, the cluster's.", show_default=False)
    ] = "",
    gpu_memory: Annotated[
        str, typer.Option(help="One GPU's usable memory, such as 24Gi.", show_default=False)
    ] = "",
    model_dir: Annotated[
        Path | None, typer.Option(help="Read the model from this folder, and not from the hub.")
    ] = None,
    context: Annotated[
        str, typer.Option(help="The kubeconfig's context, for its nodes.", show_default=False)
    ] = "",
    output: Annotated[Output, typer.Option("--output", "-o")] = Output.TEXT,
) -> None:
    """Say whether a model fits its GPUs, before its weights are downloaded."""
    from plainserve_cli.commands.fit import display
    from plainserve_cli.commands.fit.errors import FitError
    from plainserve_cli.commands.fit.gpus import table
    from plainserve_cli.commands.fit.run import Run

    try:
        run = Run(table.from_flags(gpu, gpu_memory), model_dir, context)
    except FitError as error:
        terminal.fail("fit", error, _CANNOT_TELL)
    console, errors = terminal.console(), terminal.console(stderr=True)
    reports, failed = [], False
    for answer in (answer for argument in models for answer in run.answers(argument)):
        if isinstance(answer, FitError):
            failed = True
            errors.print(f"plainserve fit: {terminal.safe(str(answer))}", soft_wrap=True)
            continue
        reports.append(answer)
        if output is Output.TEXT:
            console.line(len(reports) > 1)
            display.print_model(console, answer)
    if output is Output.JSON and (reports or not failed):
        display.print_json(reports)
    if failed:
        raise typer.Exit(_CANNOT_TELL)
    if not reports:
        errors.print("plainserve fit: note: found no ModelBooster")
    if any(report.verdict.fails for report in reports):
        raise typer.Exit(_DOES_NOT_FIT)
