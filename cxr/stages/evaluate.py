"""Score the held-out images with the model folder, then measure those scores."""

import pandas as pd

from cxr.evaluation import curves
from cxr.evaluation.metrics import summarise
from cxr.evaluation.subgroups import subgroups
from cxr.model.folder import ModelSpec
from cxr.model.predictor import Model, status_of
from cxr.networks.devices import choose_device
from cxr.process.progress import logger
from cxr.stages.inputs import images_in_use, pixels_of, set_digest
from cxr.study import Study, artifacts
from cxr.training.precision import keep_freed_memory


def run(study: Study) -> None:
    settings = study.settings
    keep_freed_memory()
    model = Model(artifacts.MODEL.at(study), choose_device(settings.train.device))
    cases = images_in_use(study).query("split != 'train'").reset_index(drop=True)
    (scores,) = model.score(*pixels_of(study, cases, model.spec.preprocessing.reader))
    cases = cases.join(scores)
    table = cases[["path", "split", "label", "probability", "predicted"]].assign(status=cases["refusal"].map(status_of))
    artifacts.PREDICTIONS.write(study, table)

    summaries = {str(split): summarise(part, settings.evaluation.prevalence) for split, part in cases.groupby("split")}
    refused = (cases["refusal"] != "").groupby(cases["split"]).sum()
    plain = {
        split: {name: estimate.value for name, estimate in summary.metrics.items() if estimate.value is not None}
        | {"refused": int(refused[split])}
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
    main = ("auc", "accuracy", "sensitivity", "specificity")
    figures = ", ".join(f"{name} {plain['test'][name]:.3f}" for name in main)
    figures += f", with {refused['test']} refused images counted as positive calls" if refused["test"] else ""
    logger.info(f"Test{' (synthetic phantoms)' if synthetic else ''}: {figures}")


def _write_plots(study: Study, test: pd.DataFrame, spec: ModelSpec) -> None:
    names = dict(enumerate(spec.only_finding.classes))
    confusion = test[["label", "predicted"]].sort_values(["label", "predicted"]).map(names.get)
    plots = {
        "roc": curves.roc(test),
        "precision_recall": curves.precision_recall(test),
        "reliability": curves.reliability(test),
        "confusion": confusion.rename(columns={"label": "actual"}),
    }
    for name, points in plots.items():
        artifacts.PLOTS[name].write(study, points.assign(images_are="synthetic") if spec.synthetic else points)
