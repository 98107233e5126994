"""What `cxr data add` would know of some files, without adding them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cxr.cohort.description import describe_images, suitable
from cxr.cohort.image_labels import kinds_of
from cxr.cohort.records import COLUMNS, Records
from cxr.errors import CxrError
from cxr.files import list_files, short_digest
from cxr.intake.labelling import apply_labels, no_match, read_tables, replace_folders
from cxr.intake.sources import survey
from cxr.labels.spelling import comparable
from cxr.labels.tables.join import join
from cxr.labels.tables.label_table import LabelTable, read_label_table
from cxr.labels.task import Task
from cxr.settings import Settings


class Preview(NamedTuple):
    """`images` are the suitable ones among the `catalog`. `without_image` counts a table's rows that name none."""

    images: pd.DataFrame
    left_out: int
    without_image: int
    catalog: pd.DataFrame


def preview(settings: Settings, paths: list[Path], table_file: Path | None, issuers: set[str]) -> Preview:
    """Each image has its `file`. `issuers` are those of the study's own patient ids."""
    for path in paths:
        if not path.exists():
            raise CxrError(f"{path} does not exist. Check the path.")
    whole = [path.parent.resolve() / path.name if path.is_file() else path.resolve() for path in paths]
    files = list(dict.fromkeys(file for path in whole for file in (list_files(path) if path.is_dir() else [path])))
    top = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in whole]))
    found = survey(top, [file for file in files if file.is_file()])
    found["path"] = f"{top.as_uri()}/" + found["source"]  # text, whatever bytes the name has
    described = _described(found, read_tables([table_file] if table_file else [], files, settings), settings, issuers)
    if described.images.empty:
        raise CxrError(
            f"None of the {len(files):,} files there is a radiograph in a view of data.views. Check the path."
        )
    left_out = described.left_out + sum(not file.is_file() for file in files)
    return described._replace(images=described.images.assign(file=found["file"]), left_out=left_out)


def preview_of_table(settings: Settings, path: Path) -> tuple[Preview, list[str]]:
    """As if each of its rows had an image. Also gives the headings of its labels."""
    table = read_label_table(path, settings.data, Task(settings.task), correction=True, needs_key=False)
    if len(unnamed := table.rows.query("key == ''")):
        raise CxrError(f"{path.name}, line {unnamed['line'].iloc[0]}: its {table.key_kind} is blank. Fill it in.")
    keys = table.rows.loc[~table.rows["key"].map(comparable).duplicated(), "key"].reset_index(drop=True)
    names = {"path": keys, "source": keys, table.key_kind: keys, "sha256": keys.map(short_digest)}
    found = pd.DataFrame(names).reindex(columns=COLUMNS["catalog"], fill_value="")
    return _described(found, [table], settings, set()), table.headings["label"].split(" + ")


def _described(found: pd.DataFrame, tables: Sequence[LabelTable], settings: Settings, issuers: set[str]) -> Preview:
    records, found, without_image = Records.empty(), found.assign(batch="new", external=""), 0
    records.past_issuers = issuers
    records.append("catalog", found.assign(folders="") if replace_folders(list(tables)) else found)
    for table in tables:
        joined = join(table, records.images, Task(settings.task), [])
        if joined.labels.empty:
            raise no_match(table, records.images)
        apply_labels(records, table, joined.labels.assign(path=records.images["path"]), settings)
        without_image += len(joined.unmatched)
    images = describe_images(records, settings)
    images = suitable(images.assign(kinds=kinds_of(images, Task(settings.task))), settings.data)
    return Preview(images, len(found) - len(images), without_image, records.images)
