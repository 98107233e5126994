"""From a finding's logits to its probabilities and calls."""

import pandas as pd
from pydantic import BaseModel

from cxr.evaluation.calibration import Calibration
from cxr.evaluation.cases import Flags, Floats
from cxr.labels.finding_rules import negative_name


class OperatingPoint(BaseModel):
    finding: str
    output: int = 0  # its place among the networks' outputs
    calibration: Calibration
    threshold: float

    @property
    def classes(self) -> tuple[str, str]:
        return negative_name(self.finding), self.finding

    def scores(self, logits: Floats, refused: Flags) -> pd.DataFrame:
        """`score` is the calibrated `logit` at the study's prevalence. A refused image goes to a reader."""
        probability, score = self.calibration.probability(logits), self.calibration.score(logits)
        scores = pd.DataFrame({"logit": logits, "score": score - self.calibration.shift, "probability": probability})
        return scores.assign(predicted=((probability >= self.threshold) | refused).astype(int))
