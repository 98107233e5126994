"""Models on another hospital's images: python benchmarks/another_hospital.py FOLDER POSITIVE_CLASS MODEL...

Each PNG or JPEG in FOLDER lies in a folder that names its class. Each MODEL is a model folder of one finding, and is
measured by image at its own threshold. A refused image counts as an error, as it does in a review.
"""

import sys
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

import cxr


def measure(folder: str, files: list[Path], is_ill: pd.Series) -> dict[str, float]:
    model = cxr.load_model(folder)
    scores = model.predict(files)
    healthy, ill = model.spec.findings[0].classes
    return {
        "AUC": roc_auc_score(is_ill, scores["probability"].fillna(1 - is_ill)),
        "sensitivity": (scores["prediction"][is_ill] == ill).mean(),
        "specificity": (scores["prediction"][~is_ill] == healthy).mean(),
        "refused": (scores["status"] != "ok").mean(),
    }


if __name__ == "__main__":
    images, positive, *models = sys.argv[1:]
    files = sorted(file for file in Path(images).rglob("*") if file.suffix.lower() in (".png", ".jpg", ".jpeg"))
    is_ill = pd.Series([file.parent.name == positive for file in files])
    if is_ill.nunique() != 2:
        sys.exit(f"{images} needs images in a folder named {positive}, and others.")
    table = pd.DataFrame({model: measure(model, files, is_ill) for model in models})
    print(f"{len(files)} images, {is_ill.sum()} of them positive")
    print(table.assign(mean=table.mean(axis=1)).T.round(3).to_string())
