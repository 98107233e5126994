"""Scoring the candidate and its rivals afresh, on cases that none of them has seen."""

from dataclasses import dataclass

import pandas as pd

from cxr.audit.shortcuts import probe_features, probe_scores
from cxr.cohort.fingerprints import StudyKey
from cxr.gate.comparisons import Pair
from cxr.gate.verdict import Evidence
from cxr.labels.task import Targets, cases_of
from cxr.model.predictor import Model
from cxr.stages.inputs import pixels_of
from cxr.study import Study


@dataclass(frozen=True)
class Scored:
    """One model's scores for the held-out images, and which of them belong to groups that it has seen."""

    model: Model
    scores: list[pd.DataFrame]  # for each finding
    seen: pd.Series


class HeldOutScores:
    """`images` has every image in use and any others to score. Those outside train and val are scored."""

    def __init__(
        self, study: Study, images: pd.DataFrame, models: dict[int, Model], candidate: int, champions: list[int]
    ) -> None:
        key = StudyKey(study.key)
        pixels, rows = pixels_of(study, images)
        held_out = ~images["split"].isin(["train", "val"]).to_numpy()
        self.held_out = images[held_out]
        self.champion = champions[-1] if champions else None
        self.anchor = champions[0] if champions and champions[0] != self.champion else None
        self.candidate = candidate

        self.models: dict[int, Scored] = {}
        for version, model in models.items():
            key.require_maker_of(version, model.spec.key_id)
            seen = key.recognises(images, model.spec.seen).groupby(images["group"]).transform("any")
            scores = model.score(*pixels_of(study, self.held_out, model.spec.preprocessing.reader))
            self.models[version] = Scored(model, [own.set_axis(self.held_out.index) for own in scores], seen)

        features, targets = probe_features(images, pixels, rows), Targets.of(images)
        self._probes = [
            pd.DataFrame(probe_scores(features, labels, known & ~held_out, held_out), images.index[held_out])
            for labels, known in zip(targets.labels.T, targets.known.T, strict=True)
        ]

    def evidence(self, held_out: pd.DataFrame) -> dict[str, Evidence]:
        """For each of the candidate's findings."""
        points = self.models[self.candidate].model.spec.findings
        return {point.finding: self._evidence(cases_of(held_out, at), at) for at, point in enumerate(points)}

    def _evidence(self, held_out: pd.DataFrame, finding: int) -> Evidence:
        test, external = held_out[held_out["external"] == ""], held_out[held_out["external"] != ""]

        def cases(version: int, images: pd.DataFrame, *also_unseen_by: int) -> pd.DataFrame:
            for model in (version, *also_unseen_by):
                images = images[~self.models[model].seen[images.index]]
            return images.join(self.models[version].scores[finding])

        def pair(rival: int) -> Pair:
            if rival not in self.models:  # deleted from the registry. An empty comparison never passes
                return Pair(own[:0], own[:0])
            return Pair(cases(self.candidate, test, rival), cases(rival, test, self.candidate))

        own = cases(self.candidate, test)
        return Evidence(
            test=own,
            champion=pair(self.champion) if self.champion else None,
            anchor=pair(self.anchor) if self.anchor else None,
            probes={str(name): scores.to_numpy() for name, scores in self._probes[finding].loc[own.index].items()},
            external={str(name): cases(self.candidate, part) for name, part in external.groupby("external")},
        )
