"""The line at the top of a saved review that says what has happened since."""

import re
from contextlib import suppress
from html import escape
from pathlib import Path

from cxr.files import write_text

DATA_CHANGED = "Outdated: the study's images or labels have changed since."
_BANNER = re.compile(r"<body>(?:<p id=\"standing\"[^>]*>(.*?)</p>)?", re.DOTALL)
_STYLE = "background:#1c2330;color:white;padding:8px 14px;font-weight:600"  # an old page's own styles lack it


def set_banner(page: Path, notice: str, keep: bool = False) -> None:
    """With `keep`, the notice follows what the banner says already."""

    def banner(found: re.Match[str]) -> str:
        kept = (found[1] or "") * keep
        text = kept if escape(notice) in kept or "Outdated" in kept else f"{kept} {escape(notice)}".strip()
        return "<body>" + f'<p id="standing" style="{_STYLE}">{text}</p>' * bool(text)

    with suppress(OSError):  # only a display, which must not hold up a change
        before = page.read_text(encoding="utf-8")
        if (after := _BANNER.sub(banner, before, count=1)) != before:
            write_text(page, after)
