"""Does a threshold from out-of-fold predictions hold for the mean of the folds' networks?

python benchmarks/cross_fitting.py FOLDER POSITIVE_CLASS PATIENTS [--repeats N] [--epochs N] [--backbone NAME]

FOLDER has two class folders of real images, and none of a test split. Each repeat cross-fits the default recipe on
PATIENTS of them, half from each class, and scores all the others.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from populations import POLICY, SPLIT, THRESHOLD
from radiographs import stored

from cxr.cohort.description import read_path
from cxr.cohort.folds import draw_folds
from cxr.cohort.split_plan import FOLDS, planned_shares
from cxr.evaluation.calibration import fit_calibration
from cxr.evaluation.cases import Cases
from cxr.evaluation.metrics import summarise
from cxr.evaluation.operating_point import OperatingPoint
from cxr.evaluation.threshold import choose_threshold
from cxr.gate.sample_size import aim_of_threshold
from cxr.networks.devices import choose_device, describe
from cxr.networks.preprocessing import logits_and_features
from cxr.networks.pretrained import load_pretrained
from cxr.recipes import finetune
from cxr.settings import TrainSettings
from cxr.training.batches import Feeder, NamedImages
from cxr.training.cross_fitting import cross_fit
from cxr.training.development_data import Development
from cxr.training.jobs import Workers
from cxr.training.results import RecipeResult

NIH_PATIENT = r"^(\d{8})_"


def repeat(
    images: NamedImages, patients: int, backbone: str, train: TrainSettings, scratch: Path
) -> dict[tuple[str, str], float]:
    rng, device, own = (
        np.random.default_rng(train.seed),
        choose_device(None),
        finetune.FinetuneSettings(backbone=backbone),
    )
    drawn = [rng.permutation(np.unique(images.groups[rows]))[: patients // 2] for rows in images.targets.by_class.T]
    chosen = np.isin(images.groups, np.concatenate(drawn))
    known, new = images[chosen], images[~chosen]
    fold = draw_folds(known.targets, known.groups, FOLDS, train.seed, "ask for more patients")
    rest = train, {backbone: load_pretrained(backbone, Path())}, Workers(), scratch, scratch, scratch
    folds = [Development(known[fold != number], known[fold == number], *rest) for number in range(FOLDS)]
    order = np.argsort(fold, kind="stable")
    fits = cross_fit({"finetune": lambda data: finetune.fit(data, own)}, {"finetune": folds}, at_once=1)["finetune"]
    result = RecipeResult("finetune", fits, known.targets[order])

    held_out = pd.DataFrame({"label": known.targets.labels[order, 0], "group": known.groups[order]})
    calibration = fit_calibration(result.val_logits[:, 0], held_out["label"])
    cases = Cases.of(held_out.assign(score=calibration.score(result.val_logits[:, 0]), predicted=0))
    share = planned_shares(held_out.assign(given_split=""), SPLIT).test
    aim = aim_of_threshold(cases.patients_by_class, (patients / 2 * share / (1 - share),) * 2, POLICY)
    point = OperatingPoint(finding="ill", calibration=calibration, threshold=choose_threshold(cases, THRESHOLD, aim))

    def figures(frame: pd.DataFrame, logits: np.ndarray) -> pd.Series:
        found = summarise(frame.join(point.scores(logits, np.zeros(len(logits), bool)))).by_patient
        return pd.Series({key: found[key].value for key in ("sensitivity", "specificity", "auc")})

    networks = [fit.architecture.build(1).restored(fit.weights).to(device) for fit in result.members]
    batches = [logits_and_features(networks, pixels)[0] for pixels in Feeder(new, device).in_order(64)]
    logits = torch.cat(batches, dim=1)[..., 0].cpu().numpy()
    others = pd.DataFrame({"label": new.targets.labels[:, 0], "group": new.groups})
    table = {
        "out of fold": figures(held_out, result.val_logits[:, 0]),
        "one network, new patients": sum(figures(others, own) for own in logits) / len(logits),
        "the mean, new patients": figures(others, logits.mean(0)),
    }
    return pd.concat(table).to_dict()


def main(folder: Path, positive: str, patients: int, repeats: int, epochs: int | None, backbone: str) -> None:
    paths = sorted(folder.glob("*/*"))
    groups = np.array([read_path(path.name, NIH_PATIENT)[0] or path.name for path in paths])
    with TemporaryDirectory() as scratch:
        labelled = stored(paths, [int(path.parent.name == positive) for path in paths], Path(scratch, "pixels"))
        images = NamedImages(labelled.pixels, labelled.rows, labelled.targets, np.array(paths, str), groups)
        settings = [TrainSettings(seed=seed, epochs=epochs) for seed in range(repeats)]
        rows = []
        for own in settings:
            rows.append(repeat(images, patients, backbone, own, Path(scratch)))
            print(f"Repeat {len(rows)}: {np.round(list(rows[-1].values()), 3)}", flush=True)
    print(f"{folder}: {patients} of {len(set(groups))} patients, {repeats} repeats, on {describe(choose_device(None))}")
    print(pd.DataFrame(rows).agg(["mean", "sem"]).T.round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in {"folder": Path, "positive": str, "patients": int}.items():
        parser.add_argument(name, type=kind)
    parser.add_argument("--repeats", type=int, default=8)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--backbone", default=finetune.FinetuneSettings().backbone)
    main(**vars(parser.parse_args()))
