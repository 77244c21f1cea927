"""Runs the measurements and prints their table. It fails if a row misses its target."""

import argparse
import asyncio
import os
import statistics
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path

from benchmarks import measures
from benchmarks.measures import Row
from benchmarks.rig import Rig
from plainserve.api.schema import crds
from plainserve.kube.client import Client
from plainserve.kube.connection import Connection
from plainserve_cli.demo import binaries
from plainserve_cli.demo.control_plane import ControlPlane
from plainserve_cli.demo.services import Services

Measure = Callable[[Rig], AsyncIterator[Row]]

_PEER_FLAGS = (
    "--controllers=deployment,replicaset,statefulset",
    "--kube-api-qps=100000",
    "--kube-api-burst=100000",
)


def _line(row: Row) -> tuple[str, bool]:
    figure = statistics.median(row.figures)
    met = figure <= row.target
    spread = f"{min(row.figures):.2f} to {max(row.figures):.2f}" if len(row.figures) > 1 else ""
    cells = (
        f"{figure:.2f}{row.unit}",
        spread,
        f"{row.target:g}{row.unit}",
        "met" if met else "MISSED",
    )
    return _columns(row.measure, *cells, row.detail), met


def _columns(*cells: str) -> str:
    return "{:<50}{:>11}  {:<15}{:>9}  {:<8}{}".format(*cells)


async def _measure(plane: ControlPlane, services: Services, chosen: list[Measure]) -> bool:
    os.environ["KUBECONFIG"] = str(plane.kubeconfig)
    connection = await Connection.open("plainserve-benchmark", like_kubectl=True)
    rig, all_met = Rig(plane, services, Client(connection)), True
    print(_columns("Measure", "Figure", "Spread", "At most", "", "From"))
    try:
        for measure in chosen:
            async for row in measure(rig):
                line, met = _line(row)
                all_met &= met
                print(line, flush=True)
    finally:
        await connection.close()
    return all_met


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench")
    parser.add_argument("--soak-minutes", type=float, default=30)
    parser.add_argument("only", nargs="*", help="failures, creation, one-model, scale or soak")
    options = parser.parse_args()
    known: dict[str, Measure] = {
        "failures": measures.failures,
        "creation": measures.creation,
        "one-model": measures.one_model,
        "scale": measures.scale,
        "soak": partial(measures.soak, minutes=options.soak_minutes),
    }
    if unknown := set(options.only) - set(known):
        parser.error(f"there is no measure {', '.join(unknown)}; choose from {', '.join(known)}")
    with (
        tempfile.TemporaryDirectory(prefix="plainserve-bench-") as folder,
        ControlPlane(
            binaries.install(),
            Path(folder),
            crds.definitions(),
            api_server_flags=["--audit-log-path="],
            controller_flags=_PEER_FLAGS,
        ) as plane,
        Services(plane.kubeconfig, Path(folder)) as services,
    ):
        all_met = asyncio.run(
            _measure(plane, services, [known[name] for name in options.only or known])
        )
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    main()
