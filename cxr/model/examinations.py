"""The call for an examination, from those for its images."""

import pandas as pd

DICOM_COLUMNS = ["accession", "study_uid", "series_uid", "instance_uid"]


def with_examination_calls(scores: pd.DataFrame, positives: set[str]) -> pd.DataFrame:
    """As the gate judges one: it is positive if any image is, and negative only if every frontal was scored.

    `counts` is false for a file that the study would leave out, such as the lateral view or a dose report.
    Two patients may share a UID, after a poor anonymisation.
    """
    exam = scores["study_uid"].where(scores["study_uid"] != "", scores["accession"])
    alone = "alone " + scores.index.astype(str)
    groups = [exam.where(exam != "", alone), scores["patient"], scores.get("finding", pd.Series("", scores.index))]
    # The greatest of these decides.
    rank = 3 * scores["prediction"].isin(positives) + 2 * (scores["counts"] & (scores["status"] != "ok"))
    rank = rank.where(rank > 0, scores["status"].eq("ok").astype(int))
    deciding = rank.groupby(groups).transform("idxmax")
    return scores.drop(columns=["counts", "patient"]).assign(exam_prediction=scores["prediction"][deciding].to_numpy())
