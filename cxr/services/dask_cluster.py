"""The workers of a Dask scheduler, as an executor."""

import importlib.util
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager

from cxr.errors import CxrError, PassingFault
from cxr.process.progress import show_progress
from cxr.versions import source_digest

CONNECT_SECONDS = 20


@contextmanager
def dask_executor(address: str) -> Iterator[tuple[Executor, int]]:
    """Yields the executor and its number of workers. Dask itself moves a lost worker's job to another."""
    if importlib.util.find_spec("distributed") is None:
        raise CxrError("train.scheduler is set, but Dask is not installed. Install cxr with its extra: '.[dask]'")
    from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise PassingFault(
            f"The Dask scheduler does not answer ({error}). Start it, or unset train.scheduler."
        ) from error
    # The warning is about the images and weights in each job, which a worker has no other way to get.
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        digests = client.run(source_digest, on_error="return")
        if not digests:
            raise PassingFault(
                f"The Dask scheduler has no workers. Start one: dask worker {address} --nthreads 1 --memory-limit 0"
            )
        if others := [worker for worker, digest in digests.items() if digest != source_digest()]:
            raise CxrError(f"The Dask worker {others[0]} has no cxr, or another version. Install this one there.")
        client.run(show_progress)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        gpus = sum("GPU" in worker["resources"] for worker in workers)
        try:
            yield client.get_executor(pure=False, resources={"GPU": 1} if gpus else None), gpus or len(workers)
        except (KilledWorker, CancelledError) as error:
            raise PassingFault(
                "The Dask scheduler went away, or a job ended every worker that took it. See their logs, then: cxr run"
            ) from error
