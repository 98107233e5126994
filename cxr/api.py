"""A study from Python. The command line calls these same methods, and heavy imports stay inside them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cxr.errors import CxrError
from cxr.study import Study

if TYPE_CHECKING:
    import pandas as pd
    from PIL import Image

    from cxr.imaging.reader import Source
    from cxr.intake.batch import Imported
    from cxr.intake.changes import Corrected
    from cxr.judging.recheck import Recheck
    from cxr.judging.result import Evaluation
    from cxr.model.predictor import Model
    from cxr.promotion.loading import Ref
    from cxr.promotion.outcome import Outcome
    from cxr.reports.versions import VersionRow
    from cxr.training.dataset import SplitDataset

Location = str | os.PathLike[str]
SHOWN_FOR_RECHECK = 100


def open_study(folder: Location = ".") -> "OpenStudy":
    """The study in this folder, or around it."""
    return OpenStudy(Study.around(Path(folder).expanduser()).root)


def create_study(folder: Location, preset: str) -> "OpenStudy":
    """As `cxr init`."""
    from cxr.intake.new_study import create_study as create

    return OpenStudy(create(Path(folder).expanduser(), preset).root)


def evaluate(
    source: Location | None = None,
    *,
    labels: Location | None = None,
    model: "Ref | Sequence[Ref]" = (),
    scores: Location | Sequence[Location] = (),
    threshold: float | Mapping[str, float] | None = None,
    columns: Sequence[str] = (),
    out: Location | None = None,
    study: "OpenStudy | None" = None,
) -> "Evaluation":
    """As `cxr evaluate`. Without a `study` the gate has its usual limits, and the page goes to the working folder."""
    from cxr.judging.evaluate import evaluate as measure

    thresholds = dict(threshold) if isinstance(threshold, Mapping) else threshold
    tables = [Path(table).expanduser() for table in _listed(scores)]
    own = study._current() if study else None
    return measure(own, _path(source), _path(labels), _listed(model), tables, thresholds, _listed(columns), _path(out))


class OpenStudy:
    """Each call reads the study afresh, so it may be kept while commands change the study."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def __repr__(self) -> str:
        return f"cxr.open_study({str(self.root)!r})"

    def add_data(self, source: Location, labels: Location | None = None, external: str | None = None) -> "Imported":
        """As `cxr data add`. The result's `added` has a row for each new image."""
        from cxr.intake.changes import add_images

        return add_images(self._current(), Path(source).expanduser().absolute(), _path(labels), external)

    def correct_labels(self, table: Location, by: str = "", reason: str = "", dry_run: bool = False) -> "Corrected":
        """As `cxr data labels`. The result's `changes` has a row for each change."""
        from cxr.intake.changes import correct_labels

        return correct_labels(self._current(), Path(table).expanduser(), dry_run, by=by, reason=reason)

    def run(self, until: str | None = None, settings: Mapping[str, Any] | Sequence[str] = ()) -> "Outcome | None":
        """As `cxr run`, with `settings` such as `{"train.epochs": 3}`. With `until` there is no outcome."""
        import json

        from cxr.flows.launch import run_study

        if isinstance(settings, Mapping):
            settings = [f"{key}={json.dumps(value, default=os.fspath)}" for key, value in settings.items()]
        return run_study(Study(self.root), until, settings)

    def status(self) -> dict[str, Any]:
        """As `cxr status --json`."""
        from cxr.intake.withdrawal.erasure import unpurged_remotes
        from cxr.promotion.status import status

        facts = status(study := self._current())
        return facts | {"unpurged": [] if facts["running"] else unpurged_remotes(study)}

    def model(self, ref: "Ref" = "champion") -> "Model":
        """An alias, a version or a model folder."""
        from cxr.promotion.loading import model_of

        return model_of(Study(self.root), ref)

    def explain(self, image: "Source", model: "Ref" = "champion") -> "dict[str, Image.Image]":
        """The overlay for each finding."""
        return self.model(model).explain(image)

    def evaluate(
        self,
        source: Location | None = None,
        *,
        labels: Location | None = None,
        model: "Ref | Sequence[Ref]" = (),
        scores: Location | Sequence[Location] = (),
        threshold: float | Mapping[str, float] | None = None,
        columns: Sequence[str] = (),
        out: Location | None = None,
        name: str | None = None,
    ) -> "Evaluation":
        """As `cxr evaluate`. With a `name`, the table of `scores` appears in each later review."""
        from cxr.promotion.other_scorers import name_scorer

        if name is not None and (source or labels or len(_listed(scores)) != 1 or not name.strip()):
            raise CxrError("A name is for one table of --scores on the test split. Leave out SRC and --labels.")
        options: dict[str, Any] = {"scores": scores, "threshold": threshold, "columns": columns, "out": out}
        evaluation = evaluate(source, labels=labels, model=model, study=self, **options)
        if name:
            name_scorer(Study(self.root), name, Path(_listed(scores)[0]).expanduser(), _listed(columns), threshold)
        return evaluation

    def splits(self) -> "pd.DataFrame":
        """A row for each image in use, with its `file`, `split`, `label`, `patient` and all else that is known."""
        from cxr.stages.before_a_run import update_splits
        from cxr.stages.inputs import images_in_use

        with (study := self._current()).exclusively():
            update_splits(study)
            images = images_in_use(study).drop(columns=["format_version", "allowed", "copies"], errors="ignore")
        images.insert(0, "file", [study.root / path for path in images["path"]])
        return images

    def dataset(self, split: str = "train") -> "SplitDataset":
        """One split as a torch `Dataset` of images and labels. Its `images` are the matching rows of `splits()`."""
        from cxr.stages.inputs import pixels_of
        from cxr.training.dataset import SplitDataset

        images = self.splits()
        if (own := images[images["split"] == split]).empty:
            raise CxrError(f"There is no split {split!r}. Choose one of: {', '.join(sorted(set(images['split'])))}.")
        return SplitDataset(own.reset_index(drop=True), *pixels_of(Study(self.root), own))

    def recheck(self, shown: int = SHOWN_FOR_RECHECK) -> "Recheck":
        """As `cxr data recheck`."""
        from cxr.judging.recheck import recheck

        return recheck(self._current(), shown)

    def versions(self) -> "list[VersionRow]":
        """As `cxr versions`, which also writes `outputs/versions.html`."""
        from cxr.files import write_text
        from cxr.promotion.versions import version_rows
        from cxr.reports.versions import versions_page
        from cxr.study import artifacts

        if rows := version_rows(study := self._current()):
            write_text(artifacts.VERSIONS.at(study), versions_page(study.model_name, rows, study.settings.promotion))
        return rows

    def _current(self) -> Study:
        from cxr.intake.recovery import checked_and_mended

        return checked_and_mended(Study(self.root))


def _path(location: Location | None) -> Path | None:
    return None if location is None else Path(location).expanduser().absolute()


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | int | os.PathLike) else list(given)
