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
from python_multipart.exceptions import FormParserError
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import request_response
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
    of_files = RequestBodyLimitMiddleware(request_response(scorer.answer_files), most_megabytes * 10**6)
    turn = asyncio.Lock()  # scoring sets flags of the whole process, and requests that wait unread take no memory

    async def in_turn(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != "/invocations":
            await app(scope, receive, send)
            return
        async with turn:
            try:
                scorer.model = await asyncio.to_thread(current)
            except CxrError as error:
                refusal = {"error_code": "TEMPORARILY_UNAVAILABLE", "message": str(error)}
                await JSONResponse(refusal, 503)(scope, receive, send)
                return
            kind = Headers(scope=scope).get("content-type", "").partition(";")[0].strip().lower()
            is_mlflows = scope["method"] != "POST" or kind in ("application/json", "text/csv")
            await (app if is_mlflows else of_files)(scope, receive, send)

    uvicorn.Server(uvicorn.Config(in_turn, log_level="warning")).run([listener])


@dataclass
class _Scorer:
    model: "Model"

    def predict(self, request: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        return self.model.answer(request["image"])

    async def answer_files(self, request: Request) -> Response:
        """The body is one image, or a form with files. `position` is an image's among those."""
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            try:
                async with request.form() as form:
                    files = [await part.read() for _, part in form.multi_items() if isinstance(part, UploadFile)]
            except (MultiPartException, FormParserError):
                files = []
        else:
            files = [body] if (body := await request.body()) else []
        if not files:
            message = "Send an image as the body (curl --data-binary @FILE) or as a form's file (curl -F file=@FILE)."
            return JSONResponse({"error_code": "BAD_REQUEST", "message": message}, 400)
        scores = (await asyncio.to_thread(self.model.scores_of, files)).drop(columns="path")
        scores.insert(0, "position", scores.index // len(self.model.spec.findings))
        return JSONResponse({"predictions": scores.astype(object).where(scores.notna(), None).to_dict("records")})
