"""Scoring the candidate and its rivals afresh, on cases that none of them has seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cxr.data.identity import StudyKey
from cxr.data.shortcuts import probe_features, probe_scores
from cxr.evaluation.gate import Evidence, Pair
from cxr.inference.predictor import Model
from cxr.integrations.registry import Registry
from cxr.promotion.loading import registered_model
from cxr.stages.pixels import pixels_of


@dataclass(frozen=True)
class Scored:
    """One model's scores for the held-out images, and which of them belong to groups that it has seen."""

    model: Model
    scores: pd.DataFrame
    seen: pd.Series


class Contest:
    """`images` has every image in use and any others to score. Those outside train and val are scored."""

    def __init__(self, registry: Registry, images: pd.DataFrame, candidate: int, champions: list[int]) -> None:
        study = registry.study
        key = StudyKey(study.key)
        pixels, rows = pixels_of(study, images)
        held_out = ~images["split"].isin(["train", "val"]).to_numpy()
        self.held_out = images[held_out]
        self.champion = champions[-1] if champions else None
        self.anchor = champions[0] if champions and champions[0] != self.champion else None
        self.candidate = candidate

        self.models: dict[int, Scored] = {}
        for version in {candidate, *champions[:1], *champions[-1:]}.intersection(registry.versions()):
            model = registered_model(registry, version)
            key.require_maker_of(version, model.spec.key_id)
            seen = key.recognises(images, model.spec.seen).groupby(images["group"]).transform("any")
            scores = model.score(*pixels_of(study, self.held_out, model.spec.preprocessing.reader))
            scores = scores.set_axis(self.held_out.index)
            self.models[version] = Scored(model, scores, seen)

        features = probe_features(images, pixels, rows)
        probes = probe_scores(features, images["label"].to_numpy(), np.flatnonzero(~held_out), np.flatnonzero(held_out))
        self._probes = pd.DataFrame(probes, index=images.index[held_out])

    def cases(self, version: int, images: pd.DataFrame, *also_unseen_by: int) -> pd.DataFrame:
        for model in (version, *also_unseen_by):
            images = images[~self.models[model].seen[images.index]]
        return images.join(self.models[version].scores)

    def pair(self, images: pd.DataFrame, rival: int | None) -> Pair | None:
        if rival is None:
            return None
        if rival not in self.models:
            # Deleted from the registry. An empty comparison never passes.
            nothing = self.cases(self.candidate, images.iloc[:0])
            return Pair(nothing, nothing)
        return Pair(self.cases(self.candidate, images, rival), self.cases(rival, images, self.candidate))

    def evidence(self, held_out: pd.DataFrame) -> Evidence:
        test, external = held_out[held_out["external"] == ""], held_out[held_out["external"] != ""]
        cases = self.cases(self.candidate, test)
        return Evidence(
            test=cases,
            champion=self.pair(test, self.champion),
            anchor=self.pair(test, self.anchor),
            probes={str(name): scores.to_numpy() for name, scores in self._probes.loc[cases.index].items()},
            external={str(name): self.cases(self.candidate, part) for name, part in external.groupby("external")},
        )
