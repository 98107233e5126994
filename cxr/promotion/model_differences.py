"""How a candidate differs from the champion, and which of that is more than a retraining."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from cxr.model.folder import ModelSpec

# They say where it was trained or what is shown of it, and not what it is.
_NO_PART_OF_THE_MODEL = (
    "train.device",
    "data.subgroups",
    "data.date_format",
    "data.max_unreadable",
    "data.min_patients",
)


class Difference(NamedTuple):
    name: str
    before: str
    after: str
    kind: str  # as `promotion.permitted_changes` names it. Empty for what any retraining changes


def differences(
    old: ModelSpec, new: ModelSpec, old_origin: Mapping[str, Any], new_origin: Mapping[str, Any]
) -> list[Difference]:
    """An origin is a version's provenance, with its review's `limits`."""

    def facts(spec: ModelSpec, origin: Mapping[str, Any]) -> dict[tuple[str, str], str]:
        settings = {name: _text(value) for name, value in origin["settings"].items()}
        points = {f" for {point.finding}" * spec.has_several: point for point in spec.findings}
        return {
            ("Architecture", "architecture"): ", ".join(sorted({str(member.architecture) for member in spec.members})),
            ("Starting model", "architecture"): _text([ancestor.name for ancestor in spec.ancestors]),
            ("Networks in the ensemble", ""): str(len(spec.members)),
            ("Weights", ""): spec.weights_sha256[:12],
            ("Version of the image reader", "software"): str(spec.preprocessing.reader),
            ("Findings", "task.findings"): spec.subject * spec.has_several or "one",
            **{(f"Threshold{which}", ""): f"{point.threshold:.4f}" for which, point in points.items()},
            **{
                (f"Prevalence of the probabilities{which}", "evaluation.prevalence"): _text(
                    point.calibration.prevalence
                )
                for which, point in points.items()
            },
            ("Data version", ""): origin["data_version"][:12],
            **{(f"Images in {split}", ""): f"{origin['images'][split]:,}" for split in ("train", "val", "test")},
            **{
                (f"Setting {name}", name * (name not in _NO_PART_OF_THE_MODEL)): text for name, text in settings.items()
            },
            **{(f"Gate limit {name}", ""): f"{value:g}" for name, value in origin["limits"].items()},
            **{(f"Version of the {stage} stage", "software"): digest for stage, digest in origin["code"].items()},
        }

    before, after = facts(old, old_origin), facts(new, new_origin)
    rows = (Difference(key[0], before.get(key, "unset"), after.get(key, "unset"), key[1]) for key in after | before)
    return [row for row in rows if row.before != row.after]


def not_permitted(changes: Sequence[tuple[str, str, str, str]], permitted: list[str]) -> list[str]:
    kinds = dict.fromkeys(kind for *_, kind in changes if kind)
    return [kind for kind in kinds if not any(fnmatchcase(kind, pattern) for pattern in permitted)]


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "unset"
    return "unset" if value is None else str(value)
