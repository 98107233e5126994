import pytest
from cxr.flows import retrying_app
from starlette.requests import Request
from starlette.responses import Response
from starlette.testclient import TestClient


@pytest.mark.parametrize(("busy_for", "status", "tries"), [(0, 201, 1), (2, 201, 3), (9, 503, 4)])
def test_a_form_is_sent_again_while_the_database_is_busy(monkeypatch, busy_for, status, tries):
    monkeypatch.setattr(retrying_app, "WAITS", (0, 0, 0))
    bodies = []

    async def server(scope, receive, send):
        bodies.append(await Request(scope, receive).body())
        await Response(b"answer", 503 if len(bodies) <= busy_for else 201)(scope, receive, send)

    reply = TestClient(retrying_app.trying_again(server)).post("/", content=b"decision")
    assert (reply.status_code, reply.content, bodies) == (status, b"answer", [b"decision"] * tries)
