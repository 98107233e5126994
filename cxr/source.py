"""Hashes of cxr's own source, so that a change of code makes just the results that depend on it stale."""

import hashlib
import re
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parent
# Every stage imports these. They carry settings, whose values DVC tracks, and shape no result themselves.
_PLUMBING = {PACKAGE / f"{name}.py" for name in ("config", "errors", "lifeline", "params", "source", "study")}
# A pattern and not `ast`, because this runs at every start and parsing is ten times slower.
_IMPORT = re.compile(r"^ *from (cxr[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_DATA_FILE = re.compile(r"""["']([\w-]+\.(?:yaml|html))["']""")


def source_digest(module: str) -> str:
    """Covers the module, the cxr modules that it imports, and the templates and tables that those name."""
    found: set[Path] = set()
    waiting = _module_files(module)
    while waiting:
        path = waiting.pop()
        if path not in found and path not in _PLUMBING:
            found.add(path)
            waiting.extend(_needs(path))
    return _digest(found)


def package_files() -> set[Path]:
    """Without the flows, which shape no result and lie elsewhere in a checkout."""
    found = {path for suffix in ("py", "yaml", "html", "css") for path in PACKAGE.rglob(f"*.{suffix}")}
    return {path for path in found if path.parent != PACKAGE / "flows"}


def package_digest() -> str:
    return _digest(package_files())


def _digest(paths: set[Path]) -> str:
    return hashlib.sha256("\0".join(_text(path) for path in sorted(paths)).encode()).hexdigest()[:12]


@cache
def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _module_files(module: str) -> list[Path]:
    base = PACKAGE.joinpath(*module.split(".")[1:])
    return [path for path in (base.parent / f"{base.name}.py", base / "__init__.py") if path.is_file()]


@cache
def _needs(path: Path) -> list[Path]:
    text = _text(path)
    modules = [
        name
        for module, names in _IMPORT.findall(text)
        for name in (module, *(f"{module}.{member}" for member in re.findall(r"\w+", names)))
    ]
    beside = [folder / name for name in _DATA_FILE.findall(text) for folder in (path.parent, path.parent / "templates")]
    return [file for module in modules for file in _module_files(module)] + [file for file in beside if file.is_file()]
