"""The cases that `cxr evaluate` judges on: the test split, a labelled folder, or a table without images."""

from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import pandas as pd

from cxr.audit.duplicates import near_duplicates
from cxr.audit.shortcuts import Features, out_of_fold_scores, probe_features, probe_scores
from cxr.cohort.patients import patient_groups
from cxr.cohort.records import Records
from cxr.cohort.withdrawn import Withdrawn
from cxr.errors import CxrError
from cxr.imaging.pixel_store import decoded_aside
from cxr.imaging.suitability import refuses_laterals
from cxr.intake.preview import preview, preview_of_table
from cxr.journal.withdrawals import current_records
from cxr.labels.finding_rules import Finding
from cxr.labels.task import UNLABELLED
from cxr.model.folder import Preprocessing
from cxr.model.predictor import Model
from cxr.settings import Settings
from cxr.stages.copies import with_what_was_seen
from cxr.stages.inputs import images_in_use, pixels_of
from cxr.stages.score_cache import scores_of
from cxr.stages.seen_patients import seen_by
from cxr.study import Study


class CaseSet:
    """`images` are the labelled ones, each with its `group`. A table's rows are joined to the `catalog`."""

    title: str
    catalog: pd.DataFrame
    images: pd.DataFrame
    development: pd.DataFrame
    left_out: dict[str, int]

    def scores(self, model: Model) -> list[pd.DataFrame]:
        """For each of its findings, indexed like `images`. An image that it cannot read has no row."""
        raise CxrError("A model needs images, and this table has none. Give their folder: cxr evaluate FOLDER")

    def seen_by(self, model: Model, its_study: Study) -> pd.Series:
        raise NotImplementedError

    def probes(self, finding: Finding) -> pd.DataFrame | None:
        """The shortcut probes' scores, or None if there are no pictures to probe."""
        return None

    def _keep_labelled(self, images: pd.DataFrame, study: Study | None) -> None:
        barred = pd.Series(False, images.index)
        if study:
            records = current_records(study)
            withdrawn = Withdrawn(records.withdrawn["fingerprint"], study.key, staying=records.images["patient"])
            barred = withdrawn.patients(images["patient_id"], images["issuer"]) | withdrawn.files(images["sha256"])
        unlabelled = ~barred & (images["label"] == UNLABELLED)
        self.left_out |= {"of withdrawn patients": int(barred.sum()), "without a label": int(unlabelled.sum())}
        self.images = images[~barred & ~unlabelled]
        self.development = self.images[:0]
        if self.images.empty:
            texts = ", ".join(map(repr, images["label_text"].unique()[:5]))
            raise CxrError(
                f"None of the {len(images):,} images has a label of this task. They have: {texts}. "
                "Give a table with --labels, or name those labels under `task` in a study's params.yaml."
            )


class SplitCases(CaseSet):
    title = "the study's test split"

    def __init__(self, study: Study) -> None:
        self._study, self._all, self.catalog = study, images_in_use(study), Records.read(study.raw).images
        self.images, self.left_out = self._all.query("split == 'test'"), {}
        self.development = self._all.query("split in ('train', 'val')")

    def scores(self, model: Model) -> list[pd.DataFrame]:
        return [own.set_axis(self.images.index) for own in scores_of(self._study, model, self.images)]

    def seen_by(self, model: Model, its_study: Study) -> pd.Series:
        return seen_by(its_study, [model.spec, *model.spec.ancestors], self._all)[self.images.index]

    def probes(self, finding: Finding) -> pd.DataFrame:
        labels, index = self._all[finding.column].to_numpy(), self._all.index
        known = index.isin(self.development.index) & (labels != UNLABELLED)
        return pd.DataFrame(
            probe_scores(self._features, labels, known, index.isin(self.images.index)), self.images.index
        )

    @cached_property
    def _features(self) -> Features:
        return probe_features(self._all, *pixels_of(self._study, self._all))


class FolderCases(CaseSet):
    """Its decoded pixels last as long as `held`."""

    def __init__(self, source: Path, table: Path | None, settings: Settings, study: Study | None, held: ExitStack):
        self.title, self._held, self._scratch = f"the images in {source.name}", held, study.local if study else None
        found = preview(settings, [source], table, Records.read(study.raw).issuers if study else set())
        self.catalog, self.left_out = found.catalog, {"that are no frontal chest radiograph": found.left_out}
        self.left_out["named in the table and not found"] = found.without_image
        self._keep_labelled(found.images, study)
        facts, self._pixels = held.enter_context(decoded_aside(self.images["file"], self._scratch))
        images = self.images.join(facts).assign(bytes=[file.stat().st_size for file in self.images["file"]])
        lateral = images["looks_lateral"] & refuses_laterals(settings.data)
        self.left_out["that look lateral"] = int(lateral.sum())
        self._readable = images[~lateral & (images["fault"] == "")]
        pictures, rows = [f"picture:{own}" for own in self._readable["picture"]], self._readable["row"].to_numpy()
        links = [[pictures[first], pictures[second]] for first, second, _ in near_duplicates(self._pixels, rows)]
        self.images = images[~lateral].assign(group=patient_groups(images[~lateral], links))

    def scores(self, model: Model) -> list[pd.DataFrame]:
        facts, pixels, own = self._readable, self._pixels, model.spec.preprocessing
        if own != Preprocessing.at():
            decoded = decoded_aside(facts["file"], self._scratch, own.reader, own.stored_side)
            facts, pixels = self._held.enter_context(decoded)
            facts = facts.query("fault == ''")
        return [scores.set_axis(facts.index) for scores in model.score(pixels, facts["row"].to_numpy())]

    def seen_by(self, model: Model, its_study: Study) -> pd.Series:
        cases = with_what_was_seen(
            its_study, model.spec, self._readable, self._pixels, self._readable["row"].to_numpy()
        )
        return self.images["group"].isin(self.images.loc[cases.index[cases["seen_patient"]], "group"])

    def probes(self, finding: Finding) -> pd.DataFrame:
        """There are no other images to learn from, so each patient is scored by probes that learnt from the rest."""
        known = self._readable[self._readable[finding.column] != UNLABELLED]
        features = probe_features(known, self._pixels, known["row"].to_numpy())
        scores = out_of_fold_scores(features, known[finding.column].to_numpy(), self.images.loc[known.index, "group"])
        return pd.DataFrame(scores, known.index).reindex(self.images.index, fill_value=0)


class TableCases(CaseSet):
    def __init__(self, table: Path, settings: Settings, study: Study | None) -> None:
        found, self.label_headings = preview_of_table(settings, table)
        truth = ", ".join(map(repr, self.label_headings))
        self.title, self.catalog = f"the rows of {table.name}, with the truth under {truth}", found.catalog
        self.left_out = {"that are no frontal chest radiograph": found.left_out}
        self._keep_labelled(found.images.assign(group=patient_groups(found.images)), study)
