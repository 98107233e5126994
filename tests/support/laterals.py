"""A drawn lateral chest, for tests. It shares no code with the guard's decoys."""

import numpy as np
from scipy.ndimage import gaussian_filter

SIDE = 160


def draw_lateral(seed):
    """uint8 (160, 160), bone bright. Odd seeds face left."""
    rng = np.random.default_rng(seed)
    y, across = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    x = (across + rng.uniform(-0.08, 0.08) - rng.uniform(0, 0.12) * y) / rng.uniform(0.9, 1.1)

    def soft(region, sigma):
        return gaussian_filter(region.astype(float), sigma)

    body = soft((x > -0.85 + 0.25 * y**2) & (x < 0.8 - 0.4 * np.minimum(y, 0) ** 2), 3)
    diaphragm = rng.uniform(0.35, 0.5) + 0.35 * (x - 0.3) ** 2
    lung = soft((np.hypot(x / 0.68, (y - 0.2) / 0.95) < 1) & (y < diaphragm), 2) * np.clip(1.1 + y, 0, 1)
    heart = soft(np.hypot((x - 0.35) / 0.33, (y - 0.25) / rng.uniform(0.25, 0.35)) < 1, 4)
    spine = soft((np.abs(x + 0.52 - 0.25 * y**2) < 0.09) & (np.sin(y * rng.uniform(38, 46)) < 0.8), 1)
    ribs = np.sin((y - 0.5 * x) * rng.uniform(28, 36))
    texture = 0.15 * soft(rng.standard_normal(x.shape), 2)
    picture = 0.04 + body * (0.75 + 0.08 * spine + texture + lung * (0.2 * heart + 0.03 * ribs - 0.5))
    picture += rng.normal(0, 0.008, x.shape)
    return np.round(picture.clip(0, 1) * 255).astype(np.uint8)[:, :: -1 if seed % 2 else 1].copy()
