"""Sends the request of `why --ask` to one pod, through a port-forward.

The API server's proxy would be simpler, but it drops the Authorization header, and so an API key.
A port-forward carries plain bytes, so the engine gets only the headers that are written here.
"""

import asyncio
import contextlib
import http.client
import os
import re
import socket
import ssl
import time
from http import HTTPStatus

import msgspec

from plainserve.adapters.workload import Workload
from plainserve.api.meta import Json
from plainserve.kube.client import Client
from plainserve.kube.errors import ApiError, KubeError
from plainserve.kube.port_forward import PortForwardError, port_forward
from plainserve_cli.exits import CommandError, Exit
from plainserve_cli.way import Answer, Outcome
from plainserve_cli.way.question import KEY_VARIABLE, MOST_BYTES, Question, Reply, shown

# For all of one question. A first request may compile kernels, or wait in a queue.
SECONDS = 60


def api_key() -> str:
    """Only from our own variable. OPENAI_API_KEY may hold a key that no pod should see."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not re.fullmatch(r"[ -~]*", key):
        raise CommandError(f"{KEY_VARIABLE} must be one line of printable ASCII", Exit.USAGE)
    return key


async def ask(client: Client, workload: Workload, logged: dict[str, str], key: str) -> Answer:
    question = Question.for_workload(workload, logged)
    if isinstance(question, Answer):
        return question
    try:
        async with asyncio.timeout(SECONDS):
            return await _ask(client, question, key)
    except TimeoutError:
        hint = "The engine may be overloaded or hung. Read its log."
        return question.unanswered(Outcome.FAILED, f"No answer came in {SECONDS} s.", hint)
    except (PortForwardError, OSError, http.client.HTTPException) as error:
        return question.hung_up(str(error), key)
    except KubeError as error:
        if isinstance(error, ApiError) and error.code == HTTPStatus.FORBIDDEN:
            hint = "Ask for get and create on pods/portforward, which the role edit has."
            return question.unanswered(Outcome.UNKNOWN, "You may not port-forward to it.", hint)
        problem = f"The port-forward failed: {shown(str(error), key)}"
        return question.unanswered(Outcome.UNKNOWN, problem, "Try kubectl port-forward.")


async def _ask(client: Client, question: Question, key: str) -> Answer:
    """An engine refuses a kind of request that it does not serve, without running the model."""
    models = await _send(client, question, key, question.path("/v1/models"), None)
    refusals = []
    for task in question.tasks():
        reply = await _send(client, question, key, *question.request(task, models))
        if not reply.is_for_another_task:
            return question.answer(task, reply, key)
        refusals.append(question.answer(task, reply, key))
    return refusals[0]


async def _send(
    client: Client, question: Question, key: str, path: str, body: Json | None
) -> Reply:
    pod = question.listener.pod
    async with port_forward(client.connection, pod.namespace, pod.name, question.port) as tunnel:
        return await asyncio.to_thread(_exchange, tunnel, question, key, path, body)


def _exchange(
    tunnel: socket.socket, question: Question, key: str, path: str, body: Json | None
) -> Reply:
    """http.client takes any socket, follows no redirect and inflates nothing."""
    headers = {"Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    connection = http.client.HTTPConnection("localhost", question.port)
    with contextlib.closing(connection):
        connection.sock = _with_tls(tunnel) if question.uses_tls else tunnel
        began = time.monotonic()
        data = None if body is None else msgspec.json.encode(body)
        connection.request("POST" if data else "GET", path, data, headers)
        with connection.getresponse() as response:
            return Reply(response.status, response.read(MOST_BYTES + 1), time.monotonic() - began)


def _with_tls(tunnel: socket.socket) -> ssl.SSLSocket:
    """The API server vouches for the pod, whose certificate has the name that its callers use."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context.wrap_socket(tunnel)
