"""The study's ledger. The journal holds it, and `outputs/ledger.json` is the copy that DVC versions."""

from cxr import formats
from cxr.cohort.fingerprints import StudyKey
from cxr.cohort.ledger import Ledger, read_rounds
from cxr.errors import CxrError
from cxr.files import file_digest, write_json
from cxr.journal.entries import Journal
from cxr.services.dvc.files import ledgers_in_history, locked_ledger
from cxr.services.dvc.stores import cache_of
from cxr.study import Study, artifacts


def open_ledger(study: Study) -> Ledger:
    """Refuses to go on if git or `dvc.lock` shows that there are splits which the journal lacks."""
    journal, key = Journal(study), StudyKey(study.key)
    if lacking := gather_ledgers(study, journal, key):
        raise CxrError(
            f"{lacking} names a ledger of splits that is not here. Splitting without it would move patients between "
            "training and test. Fetch it with `dvc pull`, or else: git fetch --tags && dvc fetch --all-commits"
        )
    return Ledger(key, journal.facts("splits"))


def save_ledger(study: Study, ledger: Ledger) -> None:
    journal = Journal(study)
    journal.add("splits", ledger.rounds)
    write_json(artifacts.LEDGER.at(study), {"format": formats.LEDGER, "rounds": ledger.rounds})
    journal.add("ledgers", [file_digest(artifacts.LEDGER.at(study), "md5")])


def gather_ledgers(study: Study, journal: Journal, key: StudyKey) -> str:
    """Gives the journal the ledger files that are at hand. Returns what names one that is not, if anything."""
    # A commit may know of more splits than the journal, as after an upgrade or in a clone without tags.
    locked, in_history = locked_ledger(study), ledgers_in_history(study)
    if artifacts.LEDGER.at(study).is_file():
        try:
            learn_ledger(journal, key, artifacts.LEDGER.at(study).read_bytes())
        except (ValueError, KeyError) as error:
            raise CxrError(
                f"The ledger is damaged. Restore it: dvc checkout --force {artifacts.LEDGER.path}"
            ) from error
    for md5 in filter(None, [locked, *in_history]):
        if md5 not in journal.facts("ledgers") and (cached := cache_of(study).path(md5)).is_file():
            learn_ledger(journal, key, cached.read_bytes())
    known = journal.facts("ledgers")
    if locked and locked not in known:
        return "dvc.lock"
    return "A commit" if in_history and in_history[0] not in known else ""


def learn_ledger(journal: Journal, key: StudyKey, content: bytes) -> None:
    rounds, files = read_rounds(content, key)
    journal.add("splits", rounds)
    journal.add("ledgers", files)
