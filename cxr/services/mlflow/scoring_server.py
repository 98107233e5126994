"""MLflow's scoring server, around whichever model is current when a request comes."""

import asyncio
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import mlflow
import pandas as pd
import uvicorn
from mlflow.pyfunc import PyFuncModel, scoring_server
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from cxr.errors import CxrError
from cxr.services.mlflow.packaging import signature

if TYPE_CHECKING:
    from cxr.model.predictor import Model


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise CxrError(f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port.") from error


def serve(current: Callable[[], "Model"], listener: socket.socket, most_megabytes: int) -> None:
    """In this process, until it is told to stop: `mlflow models serve` starts children that can outlive it."""
    scorer = _Scorer(current())
    app = scoring_server.init(PyFuncModel(mlflow.models.Model(signature=signature(scorer.model.spec)), scorer))
    # Innermost, or MLflow's own middleware would turn the refusal into a server error.
    app.user_middleware.append(Middleware(RequestBodyLimitMiddleware, most_megabytes * 10**6))
    turn = asyncio.Lock()  # scoring sets flags of the whole process, and requests that wait unread take no memory

    async def in_turn(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != "/invocations":
            return await app(scope, receive, send)  # type: ignore[no-any-return]
        async with turn:
            try:
                scorer.model = await asyncio.to_thread(current)
            except CxrError as error:
                refusal = {"error_code": "TEMPORARILY_UNAVAILABLE", "message": str(error)}
                return await JSONResponse(refusal, 503)(scope, receive, send)
            return await app(scope, receive, send)  # type: ignore[no-any-return]

    uvicorn.Server(uvicorn.Config(in_turn, log_level="warning")).run([listener])


@dataclass
class _Scorer:
    model: "Model"

    def predict(self, request: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        return self.model.answer(request["image"])
