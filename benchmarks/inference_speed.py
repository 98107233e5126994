"""`cxr predict` beside a plain PyTorch loop: python benchmarks/inference_speed.py SCRATCH_FOLDER MODEL_FOLDER...

Each is a new process, timed from its start to the written CSV. The loop has the model's own networks, a `DataLoader`
with a worker for each core, and no guard. Linux only.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import cxr
from cxr.process.environment import with_own_commands

DISTINCT, FILES = 50, 400


class Files:
    def __init__(self, folder: Path, side: int) -> None:
        self.paths, self.side = sorted(folder.iterdir()), side

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        import pydicom

        if (path := self.paths[index]).suffix == ".dcm":
            dicom = pydicom.dcmread(path)
            values = pydicom.pixels.apply_voi_lut(dicom.pixel_array, dicom)
            image = Image.fromarray((255 * (values - values.min()) / np.ptp(values)).astype(np.uint8))
        else:
            image = Image.open(path).convert("L")
        return np.array(image.resize((self.side, self.side), Image.Resampling.BILINEAR))


def plain_loop(folder: Path, model_folder: Path, table: Path) -> None:
    import torch

    from cxr.model.predictor import Model
    from cxr.networks.preprocessing import resized, standardised

    model = Model(model_folder)
    networks, files = model.networks, Files(folder, model.spec.preprocessing.stored_side)
    loader = torch.utils.data.DataLoader(files, 32, num_workers=len(os.sched_getaffinity(0)))
    scores = []
    with torch.inference_mode():
        for batch in loader:
            pixels = batch.to(networks.device)
            logits = [own.logits(standardised(resized(pixels, own.input_side))) for own in networks.members]
            scores += torch.stack(logits).mean(0).sigmoid()[:, 0].tolist()
    table.write_text("".join(f"{path},{score}\n" for path, score in zip(files.paths, scores, strict=True)))


def seconds(*command: object) -> float:
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), env=with_own_commands(), capture_output=True, check=True)
    return time.perf_counter() - started


def main(scratch: Path, models: list[Path]) -> None:
    from radiographs import draw_export

    table = scratch / "scores.csv"
    for suffix in (".jpg", ".dcm"):
        distinct, many = draw_export(scratch / f"export{suffix}", DISTINCT, suffix), scratch / f"links{suffix}"
        many.mkdir(exist_ok=True)
        for link in (link for number in range(FILES) if not (link := many / f"{number}{suffix}").exists()):
            link.hardlink_to(distinct / f"{int(link.stem) % DISTINCT}{suffix}")
        for model in models:
            name = cxr.load_model(model).spec.architecture  # which also prepares its graphs
            ours = seconds("cxr", "predict", many, "--model", model, "--out", table)
            plain = seconds(sys.executable, __file__, "--plain", many, model, table)
            print(f"{name}, {FILES} {suffix}: {ours:.1f} s against {plain:.1f} s, {plain / ours:.2f} times", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--plain":
        plain_loop(*map(Path, sys.argv[2:]))
    else:
        main(Path(sys.argv[1]), [*map(Path, sys.argv[2:])])
