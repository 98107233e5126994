"""The study's withdrawals. The journal holds them, and `data/raw/withdrawn.csv` is the copy that DVC versions."""

import pandas as pd

from cxr.cohort.records import COLUMNS, Records
from cxr.cohort.redaction import redact
from cxr.errors import CxrError
from cxr.files import read_csv
from cxr.journal.entries import Journal
from cxr.study import Study


def all_withdrawals(study: Study, journal: Journal) -> pd.DataFrame:
    """Also those that only the data knows, as after an upgrade or a pull."""
    if (study.raw / "withdrawn.csv").is_file():
        learn_withdrawals(journal, read_csv(study.raw / "withdrawn.csv"))
    reasons = dict(journal.facts("reasons"))
    rows = [(fingerprint, when, reasons.get(when, "")) for fingerprint, when in journal.facts("withdrawals")]
    return pd.DataFrame(rows, columns=COLUMNS["withdrawn"], dtype=str)


def learn_withdrawals(journal: Journal, rows: pd.DataFrame) -> None:
    journal.add("reasons", rows.loc[rows["reason"] != "", ["recorded", "reason"]].to_numpy().tolist())
    journal.add("withdrawals", rows[["fingerprint", "recorded"]].to_numpy().tolist())


def current_records(study: Study) -> Records:
    """For a command that changes them, once the withdrawn have been erased."""
    records = Records.read(study.raw)
    records.append("withdrawn", records.lacking(all_withdrawals(study, Journal(study))))
    return records


def require_none_withdrawn(study: Study) -> None:
    """For work that cannot change the data itself."""
    withdrawals = all_withdrawals(study, Journal(study))
    if len(withdrawals) and redact(Records.read(study.raw), withdrawals, study.key, study.settings):
        raise CxrError("data/raw is from before a withdrawal, and holds that patient. To erase them again: cxr status")
