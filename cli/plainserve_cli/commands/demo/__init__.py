"""`plainserve demo`: breaks and heals a model on a local cluster. These are its arguments."""

from typing import Annotated

import typer

from plainserve_cli import terminal


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Stay up afterwards, and print commands to try.")
    ] = False,
) -> None:
    """Break and heal a model on a throwaway local control plane, with a simulated kubelet."""
    from plainserve.kube.errors import KubeError
    from plainserve_cli.commands.demo.run import run_demo
    from plainserve_localcluster.processes import LocalClusterError

    try:
        run_demo(terminal.console(), keep=keep)
    except (LocalClusterError, KubeError) as error:
        terminal.fail("demo", error)
