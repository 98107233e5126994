"""Downloading a public set."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pooch
from requests import RequestException

from cxr.errors import CxrError
from cxr.process.progress import logger
from cxr.study import Study


@dataclass(frozen=True)
class PublicSet:
    url: str
    sha256: str
    credit: str


PUBLIC_SETS = {
    "kermany": PublicSet(
        "https://data.mendeley.com/public-files/datasets/rscbjbr9sj/files/f12eaf6d-6023-432f-acc9-80c9d7393433/file_downloaded",
        "13efc055629733dbab07877f8b3c9f81097840dbcdaa326a8542322c2281ce36",
        "Kermany, Zhang and Goldbaum 2018, doi:10.17632/rscbjbr9sj.2, CC BY 4.0",
    ),
}


@contextmanager
def downloaded(study: Study, name: str, mirror: str | None = None) -> Iterator[Path]:
    """Yields the checked archive. A mirror must serve the very same bytes."""
    if name not in PUBLIC_SETS:
        raise CxrError(f"There is no public set {name!r} to fetch. Choose from: {', '.join(PUBLIC_SETS)}.")
    public = PUBLIC_SETS[name]
    url = mirror or public.url
    logger.info(f"Downloading {name} ({public.credit})")
    pooch.get_logger().setLevel("ERROR")
    study.local.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=study.local, prefix="download-") as scratch:
        try:
            downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=2**20, timeout=60)
            archive = pooch.retrieve(url, f"sha256:{public.sha256}", f"{name}.zip", scratch, downloader=downloader)
        except RequestException as error:
            raise CxrError(
                f"The download failed: {error}\nDownload {url} another way, then: cxr data add FILE"
            ) from error
        except ValueError as error:
            raise CxrError(
                f"The download from {url} does not have the published checksum, so it was discarded. Try again."
            ) from error
        yield Path(archive)
