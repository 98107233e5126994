"""MLflow's server behind one password, as `mlflow server --app-name cxr`.

MLflow's own basic-auth app would keep a second copy of the password in a database of users and permissions.
"""

import base64
import hmac
import os
from urllib.parse import parse_qsl, urlencode

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

CREDENTIALS_VARIABLE = "CXR_MLFLOW_CREDENTIALS"


def create_app() -> ASGIApp:
    from mlflow.server import fastapi_app

    app: ASGIApp = fastapi_app.app
    expected = b"Basic " + base64.b64encode(os.environ[CREDENTIALS_VARIABLE].encode())
    challenge = {"WWW-Authenticate": 'Basic realm="cxr"'}
    ask_to_sign_in = PlainTextResponse("Sign in with the password in the study's .cxr/password.", 401, challenge)
    refuse_other_page = PlainTextResponse("Only MLflow's own pages may call it.", 403)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] == "/health":
            return await app(scope, receive, send)
        headers = Headers(scope=scope)
        # MLflow trusts a page from any port of this machine, and a browser adds the password to that page's requests.
        if "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host"):
            return await refuse_other_page(scope, receive, send)
        if not hmac.compare_digest(headers.get("authorization", "").encode("latin-1"), expected):
            return await ask_to_sign_in(scope, receive, send)
        return await app(_without_decisions(scope), receive, send)

    return guarded


def _without_decisions(scope: Scope) -> Scope:
    """Each entry of the decision log is an experiment, and they would soon outnumber the real ones in the UI's list."""
    if scope["path"] != "/ajax-api/2.0/mlflow/experiments/search":
        return scope
    query = parse_qsl(scope["query_string"].decode("latin-1"))
    conditions = [*(value for name, value in query if name == "filter"), "tags.`cxr.seal` IS NULL"]
    query = [*(pair for pair in query if pair[0] != "filter"), ("filter", " AND ".join(conditions))]
    return {**scope, "query_string": urlencode(query).encode()}
