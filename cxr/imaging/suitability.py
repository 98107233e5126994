"""The one rule by which training and scoring turn an image away before any network sees it."""

from collections.abc import Mapping
from typing import Any

from cxr.labels import attributes
from cxr.settings import Accepted

LOOKS_LATERAL = "it looks like a lateral radiograph"


def why_unsuitable(facts: Mapping[str, Any], accepted: Accepted) -> str:
    """`facts` has what is known of `unsuitable`, `screen_capture`, `modality`, `view` and `looks_lateral`."""
    if facts.get("unsuitable") and not (facts["screen_capture"] and accepted.keep_secondary_captures):
        return str(facts["unsuitable"])
    if attributes.is_cross_sectional(modality := facts.get("modality", "")):
        return f"not a radiograph: the modality is {modality}"
    if (view := attributes.view(facts.get("view", ""))) and view.casefold() not in _views(accepted):
        return f"the view is {view}, which is not in data.views"
    return LOOKS_LATERAL if facts.get("looks_lateral") and refuses_laterals(accepted) else ""


def refuses_laterals(accepted: Accepted) -> bool:
    return not _views(accepted) & {"lateral", "oblique"}


def _views(accepted: Accepted) -> set[str]:
    return {attributes.view(name).casefold() for name in accepted.views}
