"""What can make a pass worth less than it looks. Any caution leaves the decision to a person."""

from typing import TYPE_CHECKING

from cxr.cohort.ledger import SPLITS
from cxr.evaluation.subgroups import Subgroup
from cxr.gate.verdict import Judgement
from cxr.labels.task import finding_columns
from cxr.labels.vocabulary import plain
from cxr.model.appearance import detail_strengths
from cxr.model.drift_reference import patients_among
from cxr.model.folder import ModelSpec
from cxr.networks.chest_encoders import CHEST_ENCODERS
from cxr.promotion.decision_log import DecisionLog
from cxr.promotion.looks import UseOfTest
from cxr.promotion.review_record import Review
from cxr.promotion.saved_reviews import reviews_since
from cxr.services.mlflow.registry import Registry
from cxr.settings import PromotionSettings
from cxr.stages.inputs import pixels_of
from cxr.study import Study

if TYPE_CHECKING:
    import pandas as pd

    from cxr.reports.review_content import Relabelling

IMAGES_FOR_A_MEAN = 150


def about_labels(relabelling: "Relabelling") -> list[str]:
    if gone := relabelling.newly_gone:
        return [f"Test images that have left the study since the last promotion, and cannot be scored: {gone:,}."]
    return []


def about_threshold(use: UseOfTest) -> list[str]:
    tuned = (
        "This network's test results were known, at another threshold, before this one was set. "
        "A threshold that is chosen by them flatters the sensitivity and specificity shown."
    )
    return [tuned] if use.other_thresholds else []


def about_changes(kinds: list[str]) -> list[str]:
    changed = f"This is more than a retraining, and promotion.permitted_changes does not list: {', '.join(kinds)}."
    return [changed] if kinds else []


def about_shortfalls(judgement: Judgement, groups: dict[str, list[Subgroup]], policy: PromotionSettings) -> list[str]:
    """Those that do not block, in the findings that gate and have not failed anyway."""
    cautions = []
    for finding in (finding for finding in judgement.findings if finding.gates and finding.result != "fail"):
        own, which = policy.of(finding.name), f"{finding.name}: " * (len(judgement.findings) > 1)
        cautions += [
            f"{which}{row.title} That is not shown. {row.note}"
            for row in judgement.criteria
            if (row.finding, row.result) == (finding.name, "not shown")
            and (row.is_under_its_limit or row.key == "first_sensitivity")
        ]
        short = [
            f"{name} for {group.attribute} {group.name} ({rate.value:.1%})"
            for group in groups.get(finding.name, [])
            for name, floor in {"sensitivity": own.min_sensitivity, "specificity": own.min_specificity}.items()
            if (rate := group.summary.by_patient[name]).high is not None and rate.high < floor
        ]
        if short and judgement.verdict != "fail":
            cautions.append(f"{which}These have their whole 95% interval under the floor: {', '.join(short)}.")
    return cautions


def about_unjudged(judgement: Judgement) -> list[str]:
    cautions = [
        f"{finding.name} does not gate promotion, and is clearly worse than the champion. {' '.join(finding.losses)}"
        for finding in judgement.findings
        if finding.losses
    ]
    rare = [finding.name for finding in judgement.findings if finding.result == "too rare to judge"]
    if rare:
        cautions.append(
            f"The model reports these findings, and too few test patients have them to judge it: {', '.join(rare)}. "
            "If the board accepts that, name the findings that must pass in promotion.findings."
        )
    return cautions


def about_gating(judgement: Judgement, earlier: list[Review]) -> list[str]:
    """Findings that are left out once their results are known are a looser gate."""
    now = {plain(own.name) for own in judgement.findings if own.gates}
    # The one finding of a study may change its name.
    compared = [review.judgement.findings for review in earlier]
    before = (own for findings in compared if len(findings) + len(judgement.findings) > 2 for own in findings)
    dropped = dict.fromkeys(own.name for own in before if own.gates and plain(own.name) not in now)
    loosened = (
        f"The gate was loosened since an earlier review, in which these had to pass too: {', '.join(dropped)}. "
        "Choosing findings after their results are known makes a false pass likelier."
    )
    return [loosened] if dropped else []


def about_subgroups(named: list[str], earlier: list[Review]) -> list[str]:
    dropped = sorted({name for review in earlier for name in review.own_subgroups} - set(named))
    return [f"An earlier review checked {name!r}, which data.subgroups no longer names." for name in dropped]


def about_patients(images: "pd.DataFrame") -> list[str]:
    own = images[images["split"].isin(SPLITS)]
    if unknown := int((own["patient"] == "").sum()):
        return [
            f"Patient ids are unknown for {unknown:,} of {len(own):,} images. One person may be in both training "
            "and test, which would flatter every figure."
        ]
    return []


def about_scanners(study: Study, spec: ModelSpec, images: "pd.DataFrame") -> list[str]:
    """The shortcut probes learn from the development images, and so miss a shortcut that only the test split has."""
    test = images[images["split"] == "test"]
    labels = test[finding_columns(test)]
    classes = [test[labels.max(axis=1) == label].sort_values("sha256")[:IMAGES_FOR_A_MEAN] for label in (0, 1)]
    if not spec.appearance or any(own.empty for own in classes):
        return []
    strengths = [detail_strengths(*pixels_of(study, own, spec.preprocessing)) for own in classes]
    parted = (
        "In the test split the positive and negative images differ in contrast or sharpness, and not as they do in "
        "validation. If they come from different scanners, the figures may measure that and not the disease."
    )
    return [parted] * spec.appearance.parts_the_classes(strengths, [patients_among(own["group"]) for own in classes])


def about_pretraining(architecture: str) -> list[str]:
    return [
        f"Its backbone, {name}, was pretrained on {encoder.pretrained_on}. If any test images come from those sets, "
        "the figures may flatter it."
        for name, encoder in CHEST_ENCODERS.items()
        if encoder.backbone in architecture
    ]


def about_limits(limits: dict[str, float], earlier: list[Review]) -> list[str]:
    def value_in(own: dict[str, float], name: str) -> float:
        """A finding without a floor of its own has the general one."""
        general = name.partition(" of ")[0]
        return own.get(name, own.get(general, limits[general]))

    cautions = []
    for name in dict.fromkeys([*limits, *(name for review in earlier for name in review.limits if " of " in name)]):
        # A floor is stricter when higher, and a margin or a ceiling when lower.
        value, *_ = values = [value_in(own, name) for own in (limits, *(review.limits for review in earlier))]
        strictest = max(values) if name.startswith("min_") else min(values)
        if strictest != value:
            cautions.append(
                f"The gate was loosened since an earlier review: {name} is {value:g}, and was {strictest:g}."
            )
    return cautions


def misses_a_loosening(study: Study, review: Review) -> bool:
    """Whether a later review, of any version, had a stricter gate than this one, which cannot have said so."""
    later = reviews_since(study, review.run_id)
    return bool(about_limits(review.limits, later) or about_gating(review.judgement, later))


def objections(study: Study, registry: Registry, log: DecisionLog, version: int) -> list[str]:
    """The cautions that an approval must override, since it would go against earlier decisions or not know them."""
    found = []
    same = registry.same_network(version)
    last = next((past for past in reversed(log.decisions) if past.version in same), None)
    if last and last.action != "approve" and version != log.champion:
        verb = "rejected" if last.action == "reject" else "rolled back"
        what = "This version" if last.version == version else f"The same network, as version {last.version},"
        found.append(f"{what} was {verb} on {last.when[:10]} by {last.by!r} (decision {last.number}).")
    # A clone, or a forgotten MLFLOW_TRACKING_URI, gives an empty store in which any candidate looks like the first.
    if elsewhere := log.taken_elsewhere(study):
        champion = f"version {elsewhere[-1]['champion']}" if elsewhere[-1]["champion"] else "no version"
        lacking = (
            f"This MLflow store lacks {len(elsewhere)} of the study's decisions. The last, on "
            f"{elsewhere[-1]['when'][:10]}, left {champion} of another store as the champion."
        )
        if not any(lacking in past.cautions for past in log.decisions if past.action == "approve"):
            found.append(lacking)
    return found
