"""Score the held-out images with the model folder, then measure those scores."""

from typing import Any

import pandas as pd

from cxr.cohort.fingerprints import set_digest
from cxr.evaluation import curves
from cxr.evaluation.intervals import Estimate
from cxr.evaluation.metrics import summarise
from cxr.evaluation.subgroups import subgroups
from cxr.guard.verdict import REFUSALS
from cxr.journal.looks import look_at, record_labels, record_look
from cxr.model.folder import ModelSpec
from cxr.model.predictor import Model, status_of
from cxr.networks.devices import choose_device
from cxr.process.progress import logger
from cxr.stages.inputs import images_in_use, pixels_of, validation_cases
from cxr.study import Study, artifacts
from cxr.training.precision import keep_freed_memory


def run(study: Study) -> None:
    settings = study.settings
    keep_freed_memory()
    model = Model(artifacts.MODEL.at(study), choose_device(settings.train.device))
    images = images_in_use(study)
    held_out = images[~images["split"].isin(["train", "val"])]
    record_look(study, look_at(held_out, model.spec, model.digest))
    record_labels(study, held_out)
    (scores,) = model.score(*pixels_of(study, held_out, model.spec.preprocessing.reader))
    cases = pd.concat([held_out.join(scores.set_axis(held_out.index)), _validation(study, images, model.spec)])
    cases = cases.sort_index()
    table = cases[["path", "split", "label", "probability", "predicted"]].assign(status=cases["refusal"].map(status_of))
    artifacts.PREDICTIONS.write(study, table)

    summaries = {str(split): summarise(part, settings.evaluation.prevalence) for split, part in cases.groupby("split")}
    refused = (cases["refusal"] != "").groupby(cases["split"]).sum()
    plain = {
        split: _values(summary.metrics) | {"refused": int(refused[split]), "by_patient": _values(summary.by_patient)}
        for split, summary in summaries.items()
    }
    synthetic, threshold = model.spec.synthetic, model.spec.only_finding.threshold
    metrics = {"synthetic": synthetic, "threshold": threshold, "test": plain["test"], "val": plain["val"]}
    if external := {split.removeprefix("external."): plain[split] for split in plain if split.startswith("external.")}:
        metrics["external"] = external
    artifacts.METRICS.write(study, metrics)

    test = cases[cases["split"] == "test"]
    details = {
        "test_set": set_digest(test),
        "splits": {split: summary.model_dump() for split, summary in summaries.items()},
        "subgroups": [group.model_dump() for group in subgroups(test, settings.promotion.subgroup_min_patients)],
    }
    artifacts.EVALUATION.write(study, details)

    _write_plots(study, test, model.spec)
    by_patient = _values(summaries["test"].by_patient)
    figures = ", ".join(f"{name} {by_patient[name]:.3f}" for name in ("auc", "sensitivity", "specificity"))
    figures += f", with {refused['test']} refused images counted as errors" if refused["test"] else ""
    logger.info(f"Test, by patient{' (synthetic phantoms)' if synthetic else ''}: {figures}")


def _validation(study: Study, images: pd.DataFrame, spec: ModelSpec) -> pd.DataFrame:
    """With the scores that training kept, since a cross-fitted model has learnt from every one of these."""
    kept, recipe = validation_cases(study).set_index("path"), artifacts.FITS.read(study).fits[0].recipe
    cases = images[images["path"].isin(kept.index)]
    logits, codes = (kept.loc[cases["path"], column].to_numpy() for column in (recipe, "refused"))
    scores = spec.only_finding.scores(logits.astype(float), codes > 0).assign(
        refusal=[REFUSALS[code] for code in codes]
    )
    return cases.assign(split="val").join(scores.set_axis(cases.index))


def _values(figures: dict[str, Estimate]) -> dict[str, Any]:
    return {name: estimate.value for name, estimate in figures.items() if estimate.value is not None}


def _write_plots(study: Study, test: pd.DataFrame, spec: ModelSpec) -> None:
    names = dict(enumerate(spec.only_finding.classes))
    confusion = test.sort_values(["label", "predicted"])[["label", "predicted"]].map(names.get)
    confusion["predicted"] = confusion["predicted"].mask(test["refusal"] != "", "refused")
    plots = {
        "roc": curves.roc(test),
        "precision_recall": curves.precision_recall(test),
        "reliability": curves.reliability(test),
        "confusion": confusion.rename(columns={"label": "actual"}),
    }
    for name, points in plots.items():
        artifacts.PLOTS[name].write(study, points.assign(images_are="synthetic") if spec.synthetic else points)
