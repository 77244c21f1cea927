"""The plainserve-serving command."""

import argparse
import asyncio
from functools import partial

from plainserve.adapters.kinds import FOREIGN_KINDS
from plainserve.api import kinds
from plainserve.kube.client import Client
from plainserve.kube.controller import Controller
from plainserve.kube.pacing import BurstDetector
from plainserve.service import flags, leadership, process
from plainserve.service.events import EventRecorder
from plainserve.service.kthena import TakeOver
from plainserve.service.streams import Peer
from plainserve.v1.serving_pb2_grpc import add_ServingServiceServicer_to_server
from plainserve_serving.controller import metrics
from plainserve_serving.controller.budgets import BudgetKeeper
from plainserve_serving.controller.caches import Caches
from plainserve_serving.controller.foreign import ForeignModels
from plainserve_serving.controller.lost_pods import LostPods
from plainserve_serving.controller.reconciler import Reconciler
from plainserve_serving.controller.status_writer import StatusWriter
from plainserve_serving.grpc import server
from plainserve_serving.grpc.booster_client import SummarySender
from plainserve_serving.grpc.extractor_client import Subscription
from plainserve_serving.spec import DEFAULT_MAX_PODS


def _build(options: argparse.Namespace, client: Client) -> process.Service:
    caches = Caches(client, options.namespace)
    controller, take_over = Controller("serving"), TakeOver(allowed=options.take_over)
    bursts, lost_pods = BurstDetector(), LostPods(client, caches)
    events = EventRecorder(client, bursts, kinds.MODEL_SERVING, "modelserving-controller")

    def peer(address: flags.Address) -> Peer:
        return Peer(address, options.token_file, options.tls_ca_file)

    async def term() -> None:
        def revisit_failures() -> None:
            for key in reconciler.keys_with_failures():
                controller.add(key)

        extractor = peer(options.extractor_address)
        subscription = Subscription(extractor, options.namespace, controller.add, revisit_failures)
        summaries = SummarySender(peer(options.booster_address))
        writer = StatusWriter(client, caches, summaries, events, bursts, controller.add)
        budgets = BudgetKeeper(client, caches, options.namespace, events, options.budget_owner)
        reconciler = Reconciler(
            client, caches, subscription, writer, events, take_over, budgets, options.max_pods
        )
        take_over.forget_all()
        async with asyncio.TaskGroup() as tasks:
            keys = (serving.key for serving in caches.servings.store.all())
            tasks.create_task(controller.run(reconciler.reconcile, keys))
            tasks.create_task(subscription.run())
            tasks.create_task(summaries.run())
            tasks.create_task(writer.run())
            tasks.create_task(lost_pods.run())
            tasks.create_task(budgets.run())

    caches.notify(controller)
    metrics.register(caches.servings.store)
    foreign = [ForeignModels(client, kind, options.namespace) for kind in FOREIGN_KINDS]
    servicer = server.Serving(caches.servings, foreign)
    return process.Service(
        grpc_name=server.NAME,
        add_to_server=partial(add_ServingServiceServicer_to_server, servicer),
        needs=[kinds.MODEL_SERVING, kinds.POD, kinds.SERVICE, kinds.CONTROLLER_REVISION],
        caches=caches.all(),
        jobs=[events.run, *(models.run for models in foreign)],
        term=term,
        last_writes=events.flush,
    )


def main() -> None:
    parser = flags.Flags(
        "plainserve-serving",
        "Runs the pods of each ModelServing, and keeps its status.",
        grpc_port=7102,
        metrics_port=9102,
    )
    parser.option(
        "--extractor-address", flags.address, "127.0.0.1:7101", "the extractor's gRPC address"
    )
    parser.option(
        "--booster-address", flags.address, "127.0.0.1:7103", "the booster's gRPC address"
    )
    parser.option(
        "--max-pods",
        flags.positive,
        str(DEFAULT_MAX_PODS),
        "the most pods that one ModelServing may ask for",
    )
    parser.option(
        "--budget-owner", str, "", "the ClusterRole with which the disruption budgets are deleted"
    )
    parser.option("--token-file", flags.file, "", "a token to show the extractor and the booster")
    parser.option("--tls-ca-file", flags.file, "", "reach them over TLS, trusting this authority")
    leadership.add_flags(parser)
    process.run(parser, _build)
