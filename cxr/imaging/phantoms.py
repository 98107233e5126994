"""Synthetic chest radiographs for the demo and the tests. They prove the pipeline, and nothing about medicine."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from scipy.ndimage import gaussian_filter

from cxr.imaging.reader import PHANTOM_MARK

SIDE = 160
Field = NDArray[np.floating]


@dataclass(frozen=True)
class Site:
    name: str
    scanner: str
    gamma: float
    blur: float
    noise: float


SITES = (Site("Phantom North", "Simulator A", 0.9, 0.5, 0.008), Site("Phantom South", "Simulator B", 1.15, 0.8, 0.014))


def _inside(distance: Field, softness: float) -> Field:
    """Near 1 where `distance` is under 1, near 0 beyond."""
    return np.asarray(0.5 + 0.5 * np.tanh((1 - distance) / softness))


def _texture(rng: np.random.Generator, scale: float) -> Field:
    field = gaussian_filter(rng.standard_normal((SIDE, SIDE), dtype=np.float32), scale)
    return np.asarray(field / field.std())


def draw_phantom(anatomy: int, exposure: int, diseased: bool, site: Site = SITES[0]) -> NDArray[np.uint8]:
    """One frontal chest. `anatomy` seeds the patient's build; `exposure` the pose, the lesions and the noise."""
    build, rng = np.random.default_rng(anatomy), np.random.default_rng([anatomy, exposure])
    down, across = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j].astype(np.float32)
    tilt, shift_x, shift_y = rng.uniform(-0.05, 0.05, 3).tolist()
    x = (across + tilt * down + shift_x) / build.uniform(0.92, 1.08)
    y = (down - tilt * across + shift_y) / build.uniform(0.92, 1.08)

    half_width = 0.2 + 0.68 * _inside((0.2 - y) / 1.05, 0.1)  # neck, shoulders, trunk
    body = _inside(np.abs(x) / half_width, 0.07)
    heart_size = build.uniform(0.24, 0.32)
    heart = _inside(np.hypot((x - 0.1) / heart_size, (y - 0.3) / 0.3), 0.1)
    lungs = np.zeros_like(x)
    for side in (-1, 1):
        outline = _inside(np.hypot((x - side * (0.37 + 0.07 * y)) / 0.3, (y - 0.15) / 0.85), 0.08)
        dome = 0.5 + 0.04 * side + rng.uniform(-0.05, 0.05) + 1.1 * (x - side * 0.35) ** 2
        lungs += outline * _inside(1 + y - dome, 0.03) * (1 - heart)

    rib_phase = (y - build.uniform(0.5, 0.9) * (np.abs(x) - 0.25) ** 2) * build.uniform(32, 42) + build.uniform(0, 7)
    ribs = _inside(1.3 - np.sin(rib_phase), 0.4) * _inside(np.abs(x) / 0.72, 0.05)
    ribs = ribs * _inside(np.abs(y + 0.05) / 0.7, 0.1)
    from_clavicle = np.abs(y + 0.5 + build.uniform(0.1, 0.3) * np.abs(x))
    clavicles = _inside(from_clavicle / 0.03, 0.5) * _inside(np.abs(x) / 0.7, 0.1)
    spine = _inside(np.abs(x) / 0.08, 0.4) * (1 + 0.2 * np.sin(y * build.uniform(45, 55)))
    vessels = np.exp(-np.hypot(np.abs(x) - 0.2, y / 1.6) / 0.3) * (0.14 + 0.07 * _texture(rng, 1.3))
    picture = 0.04 + body * (0.58 + 0.1 * y + 0.14 * spine + 0.08 * heart + 0.07 * ribs + 0.1 * clavicles)
    picture += lungs * (vessels - 0.42) + body * 0.03 * _texture(rng, 2.5)

    if diseased:
        opacity = np.zeros_like(x)
        for side in (-1, 1, rng.choice([-1, 1]))[: rng.integers(2, 4)]:
            centre_x, centre_y = side * rng.uniform(0.36, 0.46), rng.uniform(-0.2, 0.2)
            patch = _inside(np.hypot(x - centre_x, (y - centre_y) / 1.3) / rng.uniform(0.17, 0.25), 0.4)
            opacity = np.maximum(opacity, patch * rng.uniform(0.32, 0.42))
        picture += lungs * opacity * (1 + 0.25 * _texture(rng, 1.5))

    # A lead "L", as bright as anything can be, so that the image's range does not give the lesions away.
    top, left = rng.integers(3, 9), SIDE - rng.integers(14, 24)
    picture[top : top + 12, left : left + 3] = picture[top + 9 : top + 12, left : left + 8] = 1

    picture = gaussian_filter(np.clip(picture, 0, 1) ** site.gamma, site.blur)
    picture += rng.normal(0, site.noise, picture.shape)
    pixels: NDArray[np.uint8] = np.round(np.clip(picture, 0, 1) * 255).astype(np.uint8)
    return pixels


def save_phantom(pixels: NDArray[np.uint8], path: Path) -> None:
    """The mark in the file is what keeps phantoms and patients out of each other's studies."""
    notes = PngInfo()
    notes.add_text("Comment", PHANTOM_MARK)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Uncompressed, or the file's size would give them away too.
    Image.fromarray(pixels).save(path, pnginfo=notes, compress_level=0)


def write_phantoms(folder: Path, patients: range) -> Path:
    """Draws these patients, every second one with pneumonia, and returns the path of their label table."""
    rows = []
    for number in patients:
        rng = np.random.default_rng([0, number])
        anatomy, site, diseased = int(rng.integers(2**32)), SITES[rng.integers(2)], number % 2 == 1
        patient = {"patient": f"phantom-{number:05}", "sex": rng.choice(["F", "M"]), "age": rng.integers(18, 90)}
        for exposure in range(rng.choice([1, 2, 3], p=[0.92, 0.06, 0.02])):
            name = f"phantom-{number:05}-{exposure}.png"
            save_phantom(draw_phantom(anatomy, exposure, diseased, site), folder / name)
            examination = {
                "site": site.name,
                "scanner": site.scanner,
                "view": rng.choice(["PA", "AP"]),
                "date": f"2025-{rng.integers(1, 4):02}-{rng.integers(1, 29):02}",
            }
            rows.append({"file": name, "label": "pneumonia" if diseased else "normal", **patient, **examination})
    table = folder / "labels.csv"
    pd.DataFrame(rows).to_csv(table, index=False)
    return table
