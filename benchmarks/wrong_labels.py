"""How soon `cxr data recheck` lists flipped labels: python benchmarks/wrong_labels.py NEW_STUDY KERMANY [--train]

It flips 5% of the development labels. With `--train` the study is trained on them first.
"""

import sys
from pathlib import Path

import cxr

FLIPPED, FIRST = 0.05, 0.1

if __name__ == "__main__":
    study = cxr.create_study(sys.argv[1], "pneumonia")
    study.add_data(sys.argv[2])
    flipped = study.splits().query("split != 'test'").sample(frac=FLIPPED, random_state=0)
    table = Path(sys.argv[1], "flipped.csv")
    flipped.assign(label=flipped["label"].map({0: "pneumonia", 1: "normal"}))[["path", "label"]].to_csv(
        table, index=False
    )
    study.correct_labels(table)
    if "--train" in sys.argv:
        study.run("train")
    listed = study.recheck().images["path"]
    flips = listed.isin(flipped["path"])
    found = flips[: round(FIRST * len(listed))].sum()
    print(f"{found} of {flips.sum()} flips ({found / flips.sum():.1%}) are in the first {FIRST:.0%} of {len(listed):,}")
