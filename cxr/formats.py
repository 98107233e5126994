"""The version of each stored format, and the one place where an older one is turned into the current one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cxr.errors import NewerFormat

if TYPE_CHECKING:
    import pandas as pd

MODEL, RECORDS, LEDGER, REVIEW = 3, 2, 2, 2
MANIFEST = FITS = JOURNAL = PROVENANCE = DECISION = 1
STORED_SIDE = 224  # of the pixels that the audit and the guard see, and any network that needs no more
BLANK = "(blank)"  # how the records keep a table's empty cell, which differs from an image that no row names
UNKEYED_LEDGER = b'{\n "format": 1,\n "rounds"'  # how one of format 1 begins. Guessing an id reverses its hashes
Content = dict[str, Any]


def require_known(what: str, found: int, current: int) -> None:
    if found > current:
        raise NewerFormat(f"{what} has format version {found}, and this cxr reads up to {current}. Upgrade cxr.")


def current_model(what: str, model: Content, accepted: Content) -> Content:
    """Formats 1 and 2 have one network and one finding, and do not say which images they accept."""
    require_known(what, model["format"], MODEL)
    if model["format"] == MODEL:
        return model
    backbone, _, head = model["architecture"].rpartition("+head")
    architecture = {"name": backbone, "head": head} if backbone else {"name": head}
    side, sha256 = model["preprocessing"]["input_side"], model["weights_sha256"]
    current = model | {
        "format": MODEL,
        "members": [{"architecture": architecture, "input_side": side, "sha256": sha256}],
        "preprocessing": model["preprocessing"] | {"reader": 1},
        "findings": [model | {"finding": model["classes"][1]}],
        "accepted": accepted,
    }
    if model["format"] == 1:
        return current | {"guard": None, "self_check": None, "reference": None}
    check = {**model["self_check"], "logits": [model["self_check"]["logit"]], "sha256": model["self_check_sha256"]}
    return current | {"guard": {"sha256": model["guard_sha256"], "trims_borders": False}, "self_check": check}


def current_ledger(ledger: Content, key_id: str, keyed: Callable[[str], str]) -> tuple[list[Content], list[str]]:
    """Its rounds, and the MD5 of each earlier file that it continues."""
    require_known("The ledger", ledger["format"], LEDGER)
    if ledger["format"] == LEDGER:
        return ledger["rounds"], []
    rounds = [
        {"number": number, "key": key_id, "settings": past["settings"]}
        | {split: sorted(map(keyed, past[split])) for split in ("train", "val", "test")}
        for number, past in enumerate(ledger["rounds"])
    ]
    return rounds, [past["continues"] for past in ledger["rounds"] if past["continues"]]


def update_records(found: int, tables: dict[str, "pd.DataFrame"], read_headers_again: Callable[[], None]) -> None:
    """Format 1 has no issuers, and judged DICOM headers by older rules."""
    if found == 1:
        catalog, labels = tables["catalog"], tables["labels"]
        for table in (labels, tables["unmatched"]):
            table["label"] = table["label"].replace("", BLANK)
        labels["batch"] = labels["recorded"].map(catalog.groupby("added")["batch"].max()).fillna("")
        read_headers_again()


def current_policy(policy: Content) -> Content:
    """0.2.0 has a margin for specificity at a matched sensitivity too. The stricter of its two margins holds."""
    matched, shipped = policy.get("matched_specificity_margin"), policy.get("operating_point_margin", 0.05)
    if not (isinstance(matched, float) and isinstance(shipped, float)):
        return policy
    rest = {name: value for name, value in policy.items() if name != "matched_specificity_margin"}
    return rest | {"operating_point_margin": min(matched, shipped)}


def current_review(review: Content) -> Content:
    """Format 1 gives a pass to a criterion that it could not check, and does not count its look."""
    require_known("The review", review["format"], REVIEW)
    if review["format"] == 1:
        for criterion in review["judgement"]["criteria"]:
            if not criterion.pop("checked", True):
                criterion |= {"verdict": "inconclusive", "required": False}
        review |= {"format": REVIEW, "limits": current_policy(review["limits"])}
    return review | {"test_labels": current_label_marks(review["test_labels"])}


def current_label_marks(marks: list[str] | dict[str, list[str]]) -> dict[str, list[str]]:
    """A list is from a study of one finding, and does not name it."""
    return {"": marks} if isinstance(marks, list) else marks


def current_provenance(what: str, provenance: Content) -> Content:
    """That of a model of format 1 has no format of its own, and does not say where its data ended."""
    require_known(what, provenance.get("format", 1), PROVENANCE)
    return {"last_batch": None} | provenance
