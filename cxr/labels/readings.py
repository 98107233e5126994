"""What was said of one image, kept as one text: by one reader or several, of the whole image or finding by finding.

`Effusion|Mass` is one reading of the whole image. `{"Effusion": "1", "Mass": "-1"}` is one reading with an answer for
each finding. A JSON list of such objects holds several readers' readings, without their names.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from cxr.settings import ReaderRule

Reading = dict[str, str]  # answers by the heading that they stood under
WHOLE = ""  # in place of a heading, for a label of the whole image


@lru_cache(maxsize=50_000)
def readings_in(label: str) -> list[Reading]:
    with suppress(ValueError, AttributeError):
        if label.startswith(('{"', '[{"')):
            readings = json.loads(label if label.startswith("[") else f"[{label}]")
            return [{heading: str(answer) for heading, answer in reading.items()} for reading in readings]
    return [{WHOLE: label}]


def as_label(readings: Sequence[Reading]) -> str:
    """The same readings give the same text, whatever the order of the table's rows and columns."""
    if len(readings) == 1 and list(readings[0]) == [WHOLE]:
        return readings[0][WHOLE]
    texts = sorted(json.dumps(reading, ensure_ascii=False, sort_keys=True) for reading in readings)
    return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"


def in_words(label: str) -> str:
    """For people to read."""
    return " / ".join(
        ", ".join(f"{heading}: {answer}" if heading else answer for heading, answer in reading.items())
        for reading in readings_in(label)
    )


def combined(votes: Sequence[int | None], rule: ReaderRule) -> int | None:
    """Each reader's vote is 1, 0, or None for uncertain."""
    needed = {"majority": (len(votes) // 2 + 1,) * 2, "any": (len(votes), 1), "unanimous": (len(votes),) * 2}[rule]
    return next((value for value in (1, 0) if votes and votes.count(value) >= needed[value]), None)
