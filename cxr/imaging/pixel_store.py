"""Each image decoded once: a memory-mapped uint8 array, indexed by the content of the file."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import numpy as np
from filelock import FileLock
from joblib import Parallel, delayed
from numpy.typing import NDArray
from tqdm import tqdm

from cxr import versions
from cxr.errors import CxrError
from cxr.files import current_cache
from cxr.formats import STORED_SIDE
from cxr.imaging.decoding import UnreadableImage
from cxr.imaging.lateral import looks_lateral
from cxr.imaging.reader import READER_VERSION, decode, to_square
from cxr.process.end_with_parent import as_helper_of
from cxr.process.progress import logger

if TYPE_CHECKING:
    import pandas as pd

FILES_PER_WORKER = 100  # fewer than this do not repay starting a process
FILES_PER_COMMIT = 500


@dataclass(frozen=True)
class Decoded:
    """What decoding found. `picture` is a hash of the stored pixels, and `fault` says why there are none."""

    picture: str = ""
    width: int = 0
    height: int = 0
    format: str = ""
    mode: str = ""
    fault: str = ""
    looks_lateral: bool = False


def decode_files(
    paths: list[Path], reader: int = READER_VERSION, side: int = STORED_SIDE
) -> Iterator[tuple[Decoded, bytes]]:
    """On every core, in order."""
    cores = -1 if len(paths) > FILES_PER_WORKER else 1
    workers = Parallel(cores, return_as="generator", initializer=as_helper_of, initargs=(os.getpid(),))
    work = (delayed(_decode_file)(path, reader, side) for path in paths)
    yield from tqdm(workers(work), "decoding", len(paths), leave=False, disable=None)


@contextmanager
def decoded_aside(
    files: "pd.Series", folder: Path | None, reader: int = READER_VERSION, side: int = STORED_SIDE
) -> Iterator[tuple["pd.DataFrame", NDArray[np.uint8]]]:
    """What decoding found of each file, with its `row` of the pixels. They last for the block, in a nameless file."""
    import pandas as pd

    with TemporaryFile(dir=folder) as scratch:  # since they may exceed the memory
        found = []
        for facts, pixels in decode_files(list(files), reader, side):
            found.append(asdict(facts) | {"row": scratch.tell() // side**2})
            scratch.write(pixels)
        if not (count := scratch.tell() // side**2):
            raise CxrError(f"None of the {len(files):,} images can be read. See why: cxr predict PATH")
        scratch.flush()
        yield pd.DataFrame(found, files.index), np.memmap(scratch, np.uint8, "r", shape=(count, side, side))


def _decode_file(path: Path, reader: int, side: int) -> tuple[Decoded, bytes]:
    try:
        image = decode(path, reader)
    except UnreadableImage as error:
        return Decoded(fault=error.cause), b""
    square = to_square(image.pixels, side)
    pixels, lateral = square.tobytes(), side == STORED_SIDE and bool(looks_lateral(square[None])[0])
    height, width = image.pixels.shape
    return Decoded(_picture_digest(pixels), width, height, image.format, image.mode, looks_lateral=lateral), pixels


def _picture_digest(pixels: bytes) -> str:
    return hashlib.sha256(pixels).hexdigest()[:32]


def _is_sound(index: Path) -> bool:
    try:
        with closing(sqlite3.connect(index)) as connection:
            return bool(connection.execute("PRAGMA quick_check").fetchone() == ("ok",))
    except sqlite3.OperationalError:  # a full disk or a lock, which are no damage
        raise
    except sqlite3.DatabaseError:
        return False


class PixelStore:
    """A cache: whatever is missing from it or damaged in it is decoded again. Each reader and side has its own."""

    def __init__(self, cache: Path, reader: int = READER_VERSION, side: int = STORED_SIDE) -> None:
        self._reader, self._side, self._row_bytes = reader, side, side * side
        name = f"reader-{reader}" + f"-{side}" * (side != STORED_SIDE)
        self._folder = current_cache(cache, versions.PIXEL_CACHE) / name
        self._array = self._folder / "pixels.u8"
        self._folder.mkdir(parents=True, exist_ok=True)
        self._array.touch()

    @classmethod
    def every(cls, cache: Path) -> list["PixelStore"]:
        folders = current_cache(cache, versions.PIXEL_CACHE).glob("reader-*")
        return [cls(cache, *map(int, folder.name.split("-")[1:])) for folder in folders]

    def decode(self, files: Mapping[str, Path]) -> dict[str, Decoded]:
        """`files` maps each file's SHA-256 to its path."""
        return {digest: facts for digest, (_, facts) in self._ensure(files).items()}

    def load(self, digests: Iterable[str], paths: Iterable[Path]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The whole array, mapped and not read, and the row of each file in it."""
        digests = list(digests)
        files = dict(zip(digests, paths, strict=True))
        entries = self._ensure(files)
        for digest, (_, facts) in entries.items():
            if facts.fault:
                raise CxrError(f"{files[digest]} can no longer be read: {facts.fault}. Restore it: dvc checkout")
        rows = np.array([entries[digest][0] for digest in digests], dtype=np.int64)
        count = self._array.stat().st_size // self._row_bytes
        if not count:
            return np.empty((0, self._side, self._side), np.uint8), rows
        return np.memmap(self._array, np.uint8, "r", shape=(count, self._side, self._side)), rows

    def keep_only(self, digests: set[str]) -> set[str]:
        """Overwrites every other file's pixels. Returns the pictures that are left."""
        with self._index() as index, self._array.open("r+b") as array:
            index.execute("PRAGMA secure_delete = ON")
            others = [row for row in index.execute("SELECT digest FROM files") if row[0] not in digests]
            index.executemany("DELETE FROM files WHERE digest = ?", others)
            # Every row without an entry, since a decoding that was cut short leaves pictures that nothing names.
            kept = dict(index.execute("SELECT row, json_extract(facts, '$.picture') FROM files"))
            for row in set(range(-(-self._array.stat().st_size // self._row_bytes))) - kept.keys():
                os.pwrite(array.fileno(), bytes(self._row_bytes), row * self._row_bytes)
        return set(kept.values())

    @contextmanager
    def _index(self) -> Iterator[sqlite3.Connection]:
        path = self._folder / "index.db"
        with FileLock(self._folder / "lock"):
            if not _is_sound(path):
                logger.warning("the index of decoded images was damaged, so they are decoded again.")
                path.unlink()
                os.truncate(self._array, 0)
            with closing(sqlite3.connect(path)) as index, index:
                index.execute("CREATE TABLE IF NOT EXISTS files (digest TEXT PRIMARY KEY, row INTEGER, facts TEXT)")
                yield index

    def _ensure(self, files: Mapping[str, Path]) -> dict[str, tuple[int, Decoded]]:
        with self._index() as index, self._array.open("r+b", buffering=0) as array:
            entries, file = {}, array.fileno()
            for digest, row, text in index.execute("SELECT * FROM files ORDER BY row"):
                if digest in files:
                    facts = Decoded(**json.loads(text))
                    if facts.fault or facts.picture == _picture_digest(
                        os.pread(file, self._row_bytes, row * self._row_bytes)
                    ):
                        entries[digest] = row, facts

            new = [digest for digest in files if digest not in entries]
            for digest in new:
                if not files[digest].is_file():
                    raise CxrError(f"{files[digest]} is missing. Fetch the images: dvc pull")
            next_row = self._array.stat().st_size // self._row_bytes
            decoded = decode_files([files[digest] for digest in new], self._reader, self._side)
            for number, (digest, (facts, pixels)) in enumerate(zip(new, decoded, strict=True), start=1):
                row = next_row if pixels else -1
                entries[digest] = row, facts
                if pixels:
                    os.pwrite(file, pixels, next_row * self._row_bytes)
                    next_row += 1
                index.execute("REPLACE INTO files VALUES (?, ?, ?)", [digest, row, json.dumps(asdict(facts))])
                if number % FILES_PER_COMMIT == 0:
                    index.commit()
        return entries
