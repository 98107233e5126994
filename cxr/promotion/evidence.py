"""Scoring the candidate and its rivals, on cases that none of them has seen."""

from dataclasses import dataclass

import pandas as pd

from cxr.audit.shortcuts import probe_features, probe_scores
from cxr.cohort.fingerprints import StudyKey
from cxr.evaluation.operating_point import OperatingPoint
from cxr.gate.comparisons import Pair
from cxr.gate.findings import Evidence, Unreported
from cxr.labels.finding_rules import Finding
from cxr.labels.task import UNLABELLED, Task, cases_of
from cxr.model.predictor import Model
from cxr.stages.inputs import pixels_of
from cxr.stages.score_cache import scores_of
from cxr.stages.seen_patients import seen_by
from cxr.study import Study


@dataclass(frozen=True)
class Scored:
    """One model's scores for the held-out images, and which of them belong to groups that it has seen."""

    model: Model
    points: dict[Finding, OperatingPoint]  # for those of the task's findings that it reports
    scores: dict[Finding, pd.DataFrame]
    seen: pd.Series


class HeldOutScores:
    """`images` has every image in use and any others to score. Those outside train and val are scored."""

    def __init__(
        self, study: Study, images: pd.DataFrame, models: dict[int, Model], candidate: int, champions: list[int]
    ) -> None:
        key, self.task = StudyKey(study.key), Task(study.settings.task)
        pixels, rows = pixels_of(study, images)
        held_out = ~images["split"].isin(["train", "val"]).to_numpy()
        self.held_out = images[held_out]
        self._external_sets = set(images.loc[images["split"].str.startswith("external."), "external"])
        self.champion = champions[-1] if champions else None
        # The first counts even if it was deleted from the registry, so that deleting it removes no comparison.
        self._anchors = [*champions[:1], *(version for version in champions[1:] if version in models)]
        self.candidate = candidate

        self.models: dict[int, Scored] = {}
        for version, model in models.items():
            key.require_maker_of(version, model.spec.key_id)
            seen = seen_by(study, [model.spec, *model.spec.ancestors], images)
            scores = scores_of(study, model, self.held_out)
            places = self.task.matching(model.spec.finding_names)
            points = {finding: model.spec.findings[at] for finding, at in places.items()}
            own = {finding: scores[at].set_axis(self.held_out.index) for finding, at in places.items()}
            self.models[version] = Scored(model, points, own, seen)

        features, self._probes = probe_features(images, pixels, rows), {}
        for finding in self.models[candidate].points:
            labels = images[finding.column].to_numpy()
            probed = probe_scores(features, labels, (labels != UNLABELLED) & ~held_out, held_out)
            self._probes[finding] = pd.DataFrame(probed, self.held_out.index)

    def evidence(self, held_out: pd.DataFrame) -> dict[str, Evidence | Unreported]:
        """For each of the task's findings, and for any other that the champion reports."""
        candidate, champion = self.models[self.candidate], self.models.get(self.champion or 0)
        found: dict[str, Evidence | Unreported] = {}
        for finding in self.task.findings:
            if finding in candidate.points:
                found[finding.name] = self._evidence(cases_of(held_out, finding), finding)
            else:
                reason = candidate.model.spec.set_aside.get(finding.name, "The model was trained without it.")
                found[finding.name] = Unreported(reason, champion is not None and finding in champion.points)
        for model in filter(None, [candidate, champion]):
            for point in model.model.spec.findings:
                if point not in model.points.values():
                    found[point.finding] = Unreported("It is not among the task's findings.", model is champion)
        return found

    def _evidence(self, held_out: pd.DataFrame, finding: Finding) -> Evidence:
        test, external = held_out[held_out["external"] == ""], held_out[held_out["external"] != ""]

        def cases(version: int, images: pd.DataFrame, *also_unseen_by: int) -> pd.DataFrame:
            for model in (version, *also_unseen_by):
                images = images[~self.models[model].seen[images.index]]
            return images.join(self.models[version].scores[finding])

        def pair(rival: int) -> Pair | None:
            if rival not in self.models:  # deleted from the registry. An empty comparison never passes
                return Pair(own[:0], own[:0])
            if finding not in self.models[rival].scores:
                return None
            return Pair(cases(self.candidate, test, rival), cases(rival, test, self.candidate))

        own = cases(self.candidate, test)
        anchor = next((at for at in self._anchors if at not in self.models or finding in self.models[at].scores), None)
        return Evidence(
            test=own,
            champion=pair(self.champion) if self.champion else None,
            anchor=pair(anchor) if anchor and anchor != self.champion else None,
            probes={str(name): scores.to_numpy() for name, scores in self._probes[finding].loc[own.index].items()},
            external={str(name): cases(self.candidate, part) for name, part in external.groupby("external")},
            unlabelled_sets=sorted(self._external_sets - set(external["external"])),
        )
