"""Time and private memory of each step on a synthetic set of the size and shape of NIH ChestX-ray14. Linux only.

python benchmarks/data_scale.py SCRATCH_FOLDER [--share 0.05] [--train]
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import timm
from joblib import Parallel, delayed
from safetensors.torch import save_file

from cxr.imaging.phantoms import SITES, draw_phantom, save_phantom
from cxr.process.environment import with_own_commands
from cxr.study.params import edit_settings

IMAGES, PATIENTS = 112_120, 30_805
# Images with each finding, as the set's makers count them.
FINDINGS = {
    **{"Atelectasis": 11_559, "Cardiomegaly": 2_776, "Consolidation": 4_667, "Edema": 2_303, "Effusion": 13_317},
    **{"Emphysema": 2_516, "Fibrosis": 1_686, "Hernia": 227, "Infiltration": 19_894, "Mass": 5_782, "Nodule": 6_331},
    **{"Pleural_Thickening": 3_385, "Pneumonia": 1_431, "Pneumothorax": 5_302},
}
# A tiny network with random weights, since this measures the feeding of the images and not the network.
BACKBONE = "test_resnet.drawn.safetensors"
SHORT_TRAINING = [f"finetune.backbone={BACKBONE}", "train.epochs=1", "train.augmentation=none"]


def drawn_table(images: int, patients: int) -> pd.DataFrame:
    """Most patients have one image and a few have dozens. Each finding stays with a part of the patients."""
    rng = np.random.default_rng(0)
    visits = rng.lognormal(sigma=1.4, size=patients)
    patient = np.sort(np.append(np.arange(patients), rng.choice(patients, images - patients, p=visits / visits.sum())))
    shares = np.array(list(FINDINGS.values())) / IMAGES
    has = (rng.random((patients, len(shares))) < 2 * shares)[patient] & (rng.random((images, len(shares))) < 0.5)
    labels = ["|".join(np.array(list(FINDINGS))[row]) or "No Finding" for row in has]
    table = pd.DataFrame({"Finding Labels": labels, "Patient ID": patient + 1})
    table["Follow-up #"] = table.groupby("Patient ID").cumcount()
    names = [f"{patient:08}_{visit:03}.png" for patient, visit in table[["Patient ID", "Follow-up #"]].to_numpy()]
    return table.assign(**{"Image Index": names})


def draw(folder: Path, rows: pd.DataFrame) -> None:
    """Every image has an anatomy of its own, or a patient's would all be near-duplicates."""
    for number, name, label in rows[["Image Index", "Finding Labels"]].itertuples():
        save_phantom(draw_phantom(number, 0, "Infiltration" in label, SITES[number % 2]), folder / "images" / name)


def private_bytes(process: psutil.Process) -> int:
    """Anonymous memory of the process and its children. The mapped pixel store is the kernel's to drop."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            memory = member.memory_info()
            total += memory.rss - memory.shared
    return total


def measure(folder: Path, *words: object) -> tuple[float, float]:
    """Seconds and peak gigabytes."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([*map(str, words)], cwd=folder, env=with_own_commands(), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, private_bytes(process))
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{words} failed")
    return time.perf_counter() - started, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=lambda text: Path(text).resolve())
    parser.add_argument("--share", type=float, default=1, help="of the full set's size")
    parser.add_argument("--train", action="store_true", help="also train for one epoch, and finish the run")
    arguments = parser.parse_args()
    size, patients = round(IMAGES * arguments.share), round(PATIENTS * arguments.share)
    images, study = arguments.scratch / f"images-{size}", arguments.scratch / f"study-{size}"
    if not images.exists():
        table = drawn_table(size, patients)
        Parallel(-1)(delayed(draw)(images, table[start::20]) for start in range(20))
        table.to_csv(images / "Data_Entry_2017.csv", index=False)
    measure(arguments.scratch, "cxr", "init", study, "--preset", "findings")
    save_file(timm.create_model("test_resnet").state_dict(), study / BACKBONE)
    edit_settings(study / "params.yaml", SHORT_TRAINING)
    stages = ["ingest", "validate", "split", *["train"] * arguments.train]
    steps = {"data add": ["cxr", "data", "add", images]} | {stage: ["dvc", "repro", "-s", stage] for stage in stages}
    steps |= {"the rest": ["cxr", "run"]} if arguments.train else {}
    for step, words in steps.items():
        seconds, peak = measure(study, *words)
        print(f"{size:,} images of {patients:,} patients  {step:<9}{seconds:7.1f} s {peak:6.2f} GB", flush=True)
    print(f"Decoded pixels: {sum(file.stat().st_size for file in study.glob('.cxr/pixels/*/*/*.u8')) / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
