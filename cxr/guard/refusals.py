"""The reasons for which a picture is refused, by their codes."""

from cxr.imaging.suitability import LOOKS_LATERAL

REFUSALS = [
    "",
    "it looks like an inverted radiograph",
    "it looks like a radiograph that is sideways or upside down",
    "it is unlike the radiographs that the model was trained on",
    LOOKS_LATERAL,
]
PASSED, INVERTED, TURNED, UNFAMILIAR, LATERAL = range(len(REFUSALS))
