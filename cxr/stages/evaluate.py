"""Score the held-out images with the model folder, then measure those scores."""

from typing import Any

import pandas as pd

from cxr.cohort.fingerprints import set_digest
from cxr.errors import CxrError
from cxr.evaluation import curves
from cxr.evaluation.intervals import Estimate
from cxr.evaluation.metrics import Summary, summarise
from cxr.evaluation.operating_point import OperatingPoint
from cxr.evaluation.subgroups import subgroups
from cxr.guard.refusals import REFUSALS
from cxr.journal.looks import look_at, record_labels, record_look
from cxr.labels.finding_rules import negative_name
from cxr.labels.task import Task, cases_of, logit_column
from cxr.model.folder import ModelSpec
from cxr.model.predictor import Model, status_of
from cxr.process.progress import logger
from cxr.stages.inputs import images_in_use, validation_cases
from cxr.stages.score_cache import scores_of
from cxr.stages.seen_patients import gaps_in_the_check, seen_by
from cxr.study import Study, artifacts

PREDICTED = ["path", "split", "finding", "label", "probability", "predicted", "refusal"]


def run(study: Study) -> None:
    settings = study.settings
    model = Model(artifacts.MODEL.at(study), settings.train.device)
    images = images_in_use(study)
    held_out = images[~images["split"].isin(["train", "val"])]
    record_look(study, look_at(held_out, model.spec, model.digest))
    record_labels(study, held_out)
    task, spec = Task(settings.task), model.spec
    held_out = _new_to_the_model(study, spec, held_out)
    scores = scores_of(study, model, held_out)
    validation, recipe = validation_cases(study).set_index("path"), artifacts.FITS.read(study).fits[0].recipe
    predictions, cases = [], {}
    for finding, at in task.matching(spec.finding_names).items():
        kept = _validation(images, validation, logit_column(finding.column, recipe), spec.findings[at])
        scored = pd.concat([held_out.join(scores[at].set_axis(held_out.index)), kept]).sort_index()
        predictions.append(scored.assign(finding=finding.name, label=scored[finding.column])[PREDICTED])
        cases[finding.name] = cases_of(scored, finding)
    table = pd.concat(predictions).sort_index(kind="stable").rename(columns={"refusal": "status"})
    table["status"] = table["status"].map(status_of)
    artifacts.PREDICTIONS.write(study, table if spec.has_several else table.drop(columns="finding"))

    summaries = {
        name: {
            str(split): summarise(part, settings.evaluation.prevalence_of(name)) for split, part in own.groupby("split")
        }
        for name, own in cases.items()
    }
    refused = (predictions[0]["refusal"] != "").groupby(predictions[0]["split"]).sum().to_dict()
    metrics = _metrics(spec, summaries, refused)
    artifacts.METRICS.write(study, metrics)

    tests = {name: own[own["split"] == "test"] for name, own in cases.items()}
    smallest = settings.promotion.subgroup_min_patients
    details = {
        name: {
            "splits": {split: summary.model_dump() for split, summary in summaries[name].items()},
            "subgroups": [group.model_dump() for group in subgroups(test, smallest)],
        }
        for name, test in tests.items()
    }
    whole = {"findings": details, "set_aside": spec.set_aside} if spec.has_several else next(iter(details.values()))
    artifacts.EVALUATION.write(study, {"test_set": set_digest(held_out[held_out["split"] == "test"]), **whole})

    _write_plots(study, tests, spec)
    by_patient = metrics["test"]["by_patient"]
    figures = ", ".join(
        f"{name} {by_patient[name]:.3f}" for name in ("auc", "sensitivity", "specificity") if name in by_patient
    )
    figures += f", with {refused['test']} refused images counted as errors" if refused["test"] else ""
    mean = f", as the mean of {len(cases)} findings" * spec.has_several
    logger.info(f"Test, by patient{mean}{' (synthetic phantoms)' * spec.synthetic}: {figures}")


def _new_to_the_model(study: Study, spec: ModelSpec, held_out: pd.DataFrame) -> pd.DataFrame:
    for gap in gaps_in_the_check(study, spec.ancestors).values():
        logger.warning(gap)
    seen = seen_by(study, spec.ancestors, held_out)
    if seen[held_out["split"] == "test"].all():
        raise CxrError("The starting model has seen every test patient. Add new patients with `cxr data add`.")
    if seen.any():
        logger.warning(f"Held-out images that are not scored, as the starting model saw their patient: {seen.sum():,}.")
    return held_out[~seen]


def _validation(images: pd.DataFrame, kept: pd.DataFrame, column: str, point: OperatingPoint) -> pd.DataFrame:
    """With the scores that training kept, since a cross-fitted model has learnt from every one of these."""
    cases = images[images["path"].isin(kept.index)]
    logits, codes = (kept.loc[cases["path"], name].to_numpy() for name in (column, "refused"))
    scores = point.scores(logits.astype(float), codes > 0).assign(refusal=[REFUSALS[code] for code in codes])
    return cases.assign(split="val").join(scores.set_axis(cases.index))


def _metrics(spec: ModelSpec, summaries: dict[str, dict[str, Summary]], refused: dict[str, int]) -> dict[str, Any]:
    """A split's own figures are the means over the findings that have them."""
    plain = {}
    for split, count in refused.items():
        own = {name: by_split[split] for name, by_split in summaries.items() if split in by_split}
        each = {name: _means([summary]) for name, summary in own.items()}
        plain[split] = _means([*own.values()]) | {"refused": count} | ({"findings": each} if spec.has_several else {})
    thresholds = {point.finding: point.threshold for point in spec.findings}
    threshold = thresholds if spec.has_several else spec.findings[0].threshold
    metrics = {"synthetic": spec.synthetic, "threshold": threshold, "test": plain["test"], "val": plain["val"]}
    external = {split.removeprefix("external."): plain[split] for split in plain if split.startswith("external.")}
    return metrics | ({"external": external} if external else {})


def _means(summaries: list[Summary]) -> dict[str, Any]:
    def means(figures: list[dict[str, Estimate]]) -> dict[str, float]:
        values = pd.DataFrame(
            [{name: estimate.value for name, estimate in own.items()} for own in figures], dtype=float
        )
        return dict(values.mean().dropna().to_dict())

    return means([own.metrics for own in summaries]) | {"by_patient": means([own.by_patient for own in summaries])}


def _write_plots(study: Study, tests: dict[str, pd.DataFrame], spec: ModelSpec) -> None:
    plots = {
        "roc": curves.roc,
        "precision_recall": curves.precision_recall,
        "reliability": curves.reliability,
    }
    tables = {name: [plot(test) for test in tests.values()] for name, plot in plots.items()}
    tables["confusion"] = [_confusion(test, (negative_name(name), name)) for name, test in tests.items()]
    for name, by_finding in tables.items():
        points = pd.concat([own.assign(finding=finding) for own, finding in zip(by_finding, tests, strict=True)])
        artifacts.PLOTS[name].write(study, points.assign(images_are="synthetic") if spec.synthetic else points)


def _confusion(test: pd.DataFrame, classes: tuple[str, str]) -> pd.DataFrame:
    """A row for each image."""
    calls = test.sort_values(["label", "predicted"])[["label", "predicted"]].map(classes.__getitem__)
    calls["predicted"] = calls["predicted"].mask(test["refusal"] != "", "refused")
    return calls.rename(columns={"label": "actual"})
