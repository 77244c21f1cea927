"""Wraps the handlers of gRPC methods, to check a call before its handler runs."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from plainserve.service.queries import Context

Guard = Callable[[Any, Context], contextlib.AbstractAsyncContextManager[Any]]
"""It is entered for the length of a call. It may abort the call, or yields the request to use."""


def guarded(handler: Any, guard: Guard) -> Any:
    sides = handler.request_streaming, handler.response_streaming
    shape = "_".join("stream" if side else "unary" for side in sides)
    behaviour = getattr(handler, shape)

    async def answer(request: Any, context: Context) -> Any:
        async with guard(request, context) as checked:
            return await behaviour(checked, context)

    async def answer_with_stream(request: Any, context: Context) -> AsyncIterator[Any]:
        async with (
            guard(request, context) as checked,
            contextlib.aclosing(behaviour(checked, context)) as responses,
        ):
            async for response in responses:
                yield response

    # A method that streams its answers may also be a coroutine that writes them to its context.
    yields = inspect.isasyncgenfunction(behaviour)
    return handler._replace(**{shape: answer_with_stream if yields else answer})


class RequestDecoder(grpc.aio.ServerInterceptor):
    """A gRPC interceptor that decodes requests. It must come before any that reads them.

    gRPC's own decoding answers malformed bytes with UNKNOWN and a Python class name, and logs a
    traceback.
    """

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None:
            return None

        async def decode(data: bytes, context: Context) -> Any:
            try:
                return handler.request_deserializer(data)
            except DecodeError:
                await context.abort(
                    grpc.StatusCode.INVALID_ARGUMENT,
                    "the request is not a valid protobuf message of the type that this method "
                    "takes",
                )

        @contextlib.asynccontextmanager
        async def decoded(request: Any, context: Context) -> AsyncIterator[Any]:
            if handler.request_streaming:
                yield (await decode(data, context) async for data in request)
            else:
                yield await decode(request, context)

        return guarded(handler._replace(request_deserializer=None), decoded)
