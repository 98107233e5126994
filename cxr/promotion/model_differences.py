"""How a candidate differs from the champion, in words."""

from collections.abc import Mapping
from typing import Any

from cxr.model.folder import ModelSpec


def differences(
    old: ModelSpec, new: ModelSpec, old_origin: Mapping[str, Any], new_origin: Mapping[str, Any]
) -> list[tuple[str, str, str]]:
    """What changed, from what, to what. An origin is a version's provenance, with its review's `limits`."""

    def facts(spec: ModelSpec, origin: Mapping[str, Any]) -> dict[str, str]:
        return {
            "Architecture": spec.architecture,
            "Weights": spec.weights_sha256[:12],
            "Version of the image reader": str(spec.preprocessing.reader),
            "Threshold": f"{spec.only_finding.threshold:.4f}",
            "Data version": origin["data_version"][:12],
            **{f"Images in {split}": f"{origin['images'][split]:,}" for split in ("train", "val", "test")},
            **{f"Setting {name}": _text(value) for name, value in origin["settings"].items()},
            **{f"Gate limit {name}": f"{value:g}" for name, value in origin["limits"].items()},
            **{f"Version of the {stage} stage": digest for stage, digest in origin["code"].items()},
        }

    before, after = facts(old, old_origin), facts(new, new_origin)
    rows = [(name, before.get(name, "unset"), after.get(name, "unset")) for name in after | before]
    return [(name, was, now) for name, was, now in rows if was != now]


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "unset" if value is None else str(value)
