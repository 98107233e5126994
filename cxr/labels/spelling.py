"""Comparing what people typed."""

import re
import unicodedata


def comparable(text: str) -> str:
    """Text without the differences that nobody means: letter case, spacing and how accents are composed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def without_padding(identifier: str) -> str:
    """Spreadsheets turn `007` into `7`."""
    return re.sub(r"^0+(?=\d+(@|$))", "", comparable(identifier))
