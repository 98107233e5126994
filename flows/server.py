"""The Prefect API that a flow reports to."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from prefect.client.orchestration import get_client
from prefect.settings import get_current_settings

from cxr.errors import CxrError


@contextmanager
def prefect_api() -> Iterator[None]:
    """The server that PREFECT_API_URL names, or else one that lives as long as this process."""
    url = get_current_settings().api.url
    if url:
        with get_client(sync_client=True) as client:
            error = client.api_healthcheck()
        if isinstance(error, httpx.HTTPError):
            raise CxrError(
                f"The Prefect server at {url} does not answer ({error}). Start it, or unset PREFECT_API_URL."
            )
    yield
