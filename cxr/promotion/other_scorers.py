"""The readers and products that `promotion.scorers` names, beside a candidate. The gate does not judge by them."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from cxr.cohort.records import Records
from cxr.errors import CxrError
from cxr.files import file_digest
from cxr.labels.task import Task
from cxr.process.progress import logger
from cxr.scorers.outside import Calls, Thresholds, calls_of_table
from cxr.scorers.score_table import read_score_table
from cxr.settings import NamedScorer
from cxr.study import Study
from cxr.study.params import edit_settings


def name_scorer(study: Study, name: str, table: Path, columns: list[str], threshold: Thresholds) -> None:
    """Only where the table lies is kept, and none of its rows."""
    path, own = (
        table.resolve(),
        threshold.get(table.stem, dict(threshold)) if isinstance(threshold, Mapping) else threshold,
    )
    where = path.relative_to(study.home) if path.is_relative_to(study.home) else path
    scorers = {
        **study.settings.promotion.scorers,
        name.strip(): NamedScorer(table=str(where), columns=columns, threshold=own),
    }
    written = {name: own.model_dump(exclude_defaults=True) for name, own in scorers.items()}
    with study.exclusively():
        edit_settings(study.params, [f"promotion.scorers={json.dumps(written, ensure_ascii=False)}"])


def table_digests(study: Study) -> list[str]:
    files = (_file(study, own) for own in study.settings.promotion.scorers.values())
    return [file_digest(file) if file.is_file() else "" for file in files]


def named_calls(study: Study, images: pd.DataFrame) -> tuple[dict[str, dict[str, Calls]], list[str]]:
    """By finding and name, on the test split of these `images`. Also gives the names whose table cannot be used."""
    settings, found, unusable = study.settings, defaultdict[str, dict[str, Calls]](dict), []
    test, development = images.query("split == 'test'"), images.query("split in ('train', 'val')")
    for name, own in settings.promotion.scorers.items():
        try:
            table = read_score_table(_file(study, own), settings.data.columns, Task(settings.task), own.columns)
            catalog = Records.read(study.raw).images
            scorers = dict(calls_of_table(table, catalog, test, development, settings, own.threshold))
        except (CxrError, OSError) as error:
            logger.warning(f"{name} is not in the review: {error}")
            unusable.append(name)
            continue
        for number, by_finding in enumerate(scorers.values(), start=1):
            # A heading may be a reader's name, and this page also goes to MLflow.
            for finding, calls in by_finding.items():
                found[finding][f"{name} {number}" if len(scorers) > 1 else name] = calls
    return found, unusable


def _file(study: Study, scorer: NamedScorer) -> Path:
    return study.home / Path(scorer.table).expanduser()
