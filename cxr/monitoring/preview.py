"""What `cxr data add` would know of some files, without adding them."""

import os
from pathlib import Path

import pandas as pd

from cxr.cohort.description import describe_images, suitable
from cxr.cohort.records import Records
from cxr.errors import CxrError
from cxr.files import list_files
from cxr.intake.labelling import apply_labels, no_match, read_tables, replace_folders
from cxr.intake.sources import survey
from cxr.labels.tables.join import join
from cxr.labels.task import Task
from cxr.study import Study


def preview(study: Study, paths: list[Path], table_file: Path | None) -> tuple[pd.DataFrame, int]:
    """The suitable images, each with its `file`, and how many other files there are."""
    for path in paths:
        if not path.exists():
            raise CxrError(f"{path} does not exist. Check the path.")
    whole = [path.parent.resolve() / path.name if path.is_file() else path.resolve() for path in paths]
    files = list(dict.fromkeys(file for path in whole for file in (list_files(path) if path.is_dir() else [path])))
    top = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in whole]))
    found = survey(top, [file for file in files if file.is_file()]).assign(batch="new", external="")
    found["path"] = [file.as_uri() for file in found["file"]]  # text, whatever bytes the name has

    settings, records = study.settings, Records.empty()
    records.past_issuers = Records.read(study.raw).issuers
    tables = read_tables([table_file] if table_file else [], files, settings)
    records.append("catalog", found.assign(folders="") if replace_folders(tables) else found)
    for table in tables:
        labels = join(table, records.images, Task(settings.task), []).labels
        if labels.empty:
            raise no_match(table, records.images)
        apply_labels(records, table, labels.assign(path=records.images["path"]), settings)
    images = suitable(describe_images(records, settings), settings.data)
    if images.empty:
        raise CxrError(
            f"None of the {len(files):,} files there is a radiograph in a view of data.views. Check the path."
        )
    return images.assign(file=found["file"]), len(files) - len(images)
