"""Each image's label for each finding."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from cxr.labels.finding_rules import Finding
from cxr.labels.folders import folder_labels
from cxr.labels.paths import kind_in, read_path
from cxr.labels.task import UNLABELLED, Targets, Task


def label_columns(images: pd.DataFrame, from_tables: pd.Series, task: Task) -> dict[str, Any]:
    """The targets, and `label_text`: the positive labels, or else the first label to give a class."""
    texts, labels = np.full(len(images), "", object), np.full((len(images), len(task.findings)), UNLABELLED)
    sources = _LabelSources(images, from_tables, task)
    for position, finding in enumerate(task.findings):
        own = sources.labels(finding)
        is_further = (own["value"] == 1) & (labels.max(axis=1) == 1) & (own["text"] != texts)
        texts[is_further] += "|" + own["text"][is_further].to_numpy(object)
        texts = np.where((own["value"] > labels.max(axis=1)) | (position == 0), own["text"], texts)
        labels[:, position] = own["value"]
    return {"label_text": pd.Series(texts, images.index, str), **Targets(labels).as_columns(task)}


class _LabelSources:
    """An image's label is a table's, or else its folder's, or else its name's."""

    def __init__(self, images: pd.DataFrame, from_tables: pd.Series, task: Task) -> None:
        self._images, self._from_tables, self._task = images, from_tables.dropna(), task
        self._others = images.drop(self._from_tables.index)
        sources = self._others["source"]
        self._from_names = pd.Series([read_path(source, None)[1] for source in sources], sources.index, str)
        self._kinds = pd.Series(map(kind_in, sources), sources.index, str)

    def labels(self, finding: Finding) -> pd.DataFrame:
        """Each image's `text` and its `value` for this finding."""
        folders = self._from_folders(finding)
        names, kinds = _classed(self._from_names, finding), _classed(self._kinds, finding)
        is_open = folders["value"] == UNLABELLED
        # A name such as `person1_virus_6` says which kind of pneumonia its folder means.
        vague = [text for text in folders["text"].unique() if finding.is_list(text)]
        is_refined = is_open & folders["text"].isin(vague) & (kinds["value"] != UNLABELLED)
        own = folders.mask(is_open & (names["text"] != ""), names, axis=0).mask(is_refined, kinds, axis=0)
        return pd.concat([_classed(self._from_tables, finding), own]).reindex(self._images.index)

    def _from_folders(self, finding: Finding) -> pd.DataFrame:
        found: dict[int, tuple[str, int]] = {}
        for _, batch in self._images[self._images["batch"].isin(self._others["batch"])].groupby("batch"):
            labels = folder_labels(list(batch["folders"]), finding, self._task.findings)
            # A file with two findings lies in the folders of both, and neither folder denies the other.
            files = list(zip(batch.index, batch["sha256"], labels, strict=True))
            positive = {sha256: text for _, sha256, (text, value) in files if value == 1}
            is_implied = cache(lambda text: finding.is_other_finding(text) and finding.class_of(text, False) is None)
            for image, sha256, (text, value) in files:
                found[image] = (
                    (positive[sha256], 1) if sha256 in positive and is_implied(text) else (text, _number(value))
                )
        return pd.DataFrame([found[image] for image in self._others.index], self._others.index, ["text", "value"])


def _classed(texts: pd.Series, finding: Finding) -> pd.DataFrame:
    values = texts.map({text: _number(finding.class_of(text)) for text in texts.unique()})
    return pd.DataFrame({"text": texts, "value": values.astype(int)})


def _number(value: int | None) -> int:
    return UNLABELLED if value is None else value


def kinds_of(images: pd.DataFrame, task: Task) -> list[str]:
    """The findings that each image's label or name gives, joined by `|`."""
    by_label = {text: "|".join(task.kinds_of(text)) for text in set(images["label_text"])}
    rows = images[["source", "label", "label_text"]].to_numpy()
    return [(label == 1 and kind_in(source)) or by_label[text] for source, label, text in rows]
