"""Out-of-fold scores for images that no network of the study has held out."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cxr.labels.task import UNLABELLED, Targets, Task
from cxr.networks.devices import choose_device
from cxr.networks.pretrained import load_pretrained
from cxr.process.memo import memoised
from cxr.process.progress import logger
from cxr.recipes import backbones_in_use
from cxr.recipes.finetune import FinetuneSettings
from cxr.settings import WEIGHTS_SUFFIX
from cxr.stages.inputs import pixels_of
from cxr.study import Study
from cxr.training.batches import LabelledImages
from cxr.training.frozen.features import extract

FOLDS = 5
WEAK_FIT = 0.01  # so that it cannot learn the wrong labels themselves


def probe_logits(study: Study, images: pd.DataFrame, task: Task) -> pd.DataFrame:
    """From logistic regression on a pretrained backbone that has seen none of the labels, fitted on other patients."""
    files = (entry for entry in backbones_in_use(study.settings) if entry.endswith(WEIGHTS_SUFFIX))
    backbone = load_pretrained(next(files, FinetuneSettings().backbone), study.home)
    device = choose_device(study.settings.train.device)
    logger.info(f"Scoring the images that no network has held out, with a linear probe on {backbone.name}")

    def features_of(new: np.ndarray) -> list[np.ndarray]:
        own = images.iloc[new]
        return [extract(backbone.to(device), LabelledImages(*pixels_of(study, own), Targets.of(own)), "auto", device)]

    file = study.result_cache / f"features-{backbone.digest()[:24]}.npz"
    (features,) = memoised(file, list(images["picture"]), features_of)
    logits = pd.DataFrame(np.nan, images.index, [finding.name for finding in task.findings])
    for finding in task.findings:
        known = (images[finding.column] != UNLABELLED).to_numpy()
        labels, groups = images.loc[known, finding.column], images.loc[known, "group"]
        if Targets(labels.to_numpy()[:, None]).patients(groups).min() >= study.settings.data.min_patients:
            probe = make_pipeline(StandardScaler(), LogisticRegression(C=WEAK_FIT, max_iter=500))
            folds = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0)
            logits.loc[known, finding.name] = cross_val_predict(
                probe, features[known], labels, groups=groups, cv=folds, method="decision_function"
            )
    return logits
