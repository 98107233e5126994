"""Prefect's server, for a database that a second server shares.

SQLite turns a write away at once if the other has just made one, and Prefect answers 503. Its own client then tries
again, but its UI does not, so a submitted form would be lost.
"""

import asyncio

from prefect.server.api.server import create_app as prefects_own
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

BUSY, WAITS = 503, (0.1, 0.2, 0.5, 1, 2, 4)


def create_app() -> ASGIApp:
    return trying_again(prefects_own())


def trying_again(app: ASGIApp) -> ASGIApp:
    async def retrying(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            await app(scope, receive, send)
            return
        body = await Request(scope, receive).body()
        for wait in (*WAITS, None):
            if await _is_answered(app, dict(scope), body, receive, send, may_drop=wait is not None):
                return
            await asyncio.sleep(wait or 0)

    return retrying


async def _is_answered(app: ASGIApp, scope: Scope, body: bytes, receive: Receive, send: Send, may_drop: bool) -> bool:
    unread, is_dropped = [{"type": "http.request", "body": body}], False

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    async def unless_busy(message: Message) -> None:
        nonlocal is_dropped
        is_dropped |= may_drop and message.get("status") == BUSY
        if not is_dropped:
            await send(message)

    try:
        await app(scope, replay, unless_busy)
    except Exception:  # Starlette raises again what it has just answered
        if not is_dropped:
            raise
    return not is_dropped
