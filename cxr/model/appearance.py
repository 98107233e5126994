"""Whether images come from another scanner than a model's own, by how strong their detail is at each scale.

A network is trained to ignore that, so its features show a new scanner poorly, although its scores move.
"""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel

from cxr.evaluation.cases import Floats
from cxr.model.drift_reference import CHANCE, FEWEST_PATIENTS, chance_of_shift

# Stored models depend on these three.
CHEST = (3 / 14, 3 / 14, 11 / 14, 11 / 14)  # left, top, right and bottom, as shares of the side
CHEST_SIDE, BANDS = 128, 6
LEAST_SPREAD = 0.02  # of a band's logarithm, so that drawn images, which hardly vary, give no huge distances
LEAST_DISTANCE = 1.25  # standard deviations
ANOTHER_SITE = (
    "These images look like those of another site or scanner than the model's own, where its threshold seldom holds. "
    "Put some labelled local patients into a new study, and run there: cxr recalibrate MODEL"
)


def detail_strengths(pixels: NDArray[np.uint8], rows: NDArray[np.int64]) -> Floats:
    """The logarithm of what each halving of the chest's size loses, as a share of the whole image's deviation."""
    strengths, box = np.empty((len(rows), BANDS)), tuple(share * pixels.shape[-1] for share in CHEST)
    for own, row in zip(strengths, rows, strict=True):
        image = pixels[row].astype(np.float32)
        finer = Image.fromarray(image).resize((CHEST_SIDE, CHEST_SIDE), Image.Resampling.BOX, box)
        for band in range(BANDS):
            coarser = finer.reduce(2)
            lost = np.asarray(finer) - np.asarray(coarser.resize(finer.size, Image.Resampling.BILINEAR))
            own[band], finer = np.log(np.abs(lost).mean() / (image.std() + 1) + 1e-3), coarser
    return strengths


class Appearance(BaseModel):
    """Validation's mean strengths without any finding and with one, and their covariance within those two classes."""

    means: list[list[float]]
    covariance: list[list[float]]
    patients: list[int]  # in each class

    @classmethod
    def of(cls, strengths: Floats, is_ill: NDArray[np.bool_], groups: NDArray[np.str_]) -> Self:
        """A class of a few patients is not described on its own."""
        classes = [own if len(set(groups[own])) >= BANDS else own | True for own in (~is_ill, is_ill)]
        means = np.array([strengths[own].mean(0) for own in classes])
        covariance = np.cov((strengths - means[is_ill.astype(int)]).T) + LEAST_SPREAD**2 * np.eye(BANDS)
        patients = [len(set(groups[own])) for own in classes]
        return cls(means=means.round(5).tolist(), covariance=covariance.round(7).tolist(), patients=patients)

    def is_another_sites(self, strengths: Floats, patients: float) -> bool:
        """Any mix of the two classes counts as this site's, since another prevalence is no other site."""
        if patients < FEWEST_PATIENTS:
            return False
        healthy, ill = np.array(self.means)
        shift, disease = self._in_deviations(strengths.mean(0) - healthy), self._in_deviations(ill - healthy)
        prevalence = np.clip(shift @ disease / (disease @ disease + 1e-9), 0, 1)
        return self._is_far(shift - prevalence * disease, 1 / min(self.patients) + 1 / patients)

    def parts_the_classes(self, by_class: list[Floats], patients: list[float]) -> bool:
        """Whether the healthy and the ill differ otherwise than in validation, as when each had its own scanner."""
        if min(patients) < FEWEST_PATIENTS / 2:
            return False
        healthy, ill = (own.mean(0) - usual for own, usual in zip(by_class, self.means, strict=True))
        return self._is_far(self._in_deviations(ill - healthy), sum(1 / own for own in (*self.patients, *patients)))

    def _in_deviations(self, shift: Floats) -> Floats:
        return np.linalg.solve(np.linalg.cholesky(self.covariance), shift).astype(float)

    def _is_far(self, shift: Floats, variance: float) -> bool:
        return bool(
            np.linalg.norm(shift) > LEAST_DISTANCE and chance_of_shift(shift, variance, sum(self.patients) - 1) < CHANCE
        )
