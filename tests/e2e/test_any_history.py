"""Whatever happens to a study: no test patient is trained on, no withdrawn one returns, and no other image is lost."""

import shutil
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from studies import PLANTED_ID, admit, command, commit, holders, killed_at, output, reopened, run_stages, write

from cxr.intake.changes import add_images, correct_labels
from cxr.intake.drop_batch import drop_batches
from cxr.intake.new_study import create_study
from cxr.intake.recovery import recover
from cxr.intake.withdrawal.erasure import purge_remote
from cxr.intake.withdrawal.remove import remove_patient
from cxr.journal.withdrawals import current_records
from cxr.services.dvc import pipeline
from cxr.services.dvc import repo as dvc_repo
from cxr.study import artifacts

MONTHS = [range(100, 130), *(range(start, start + 6) for start in range(130, 154, 6))]
months, choices = st.sampled_from(range(1, len(MONTHS))), st.integers(0, 999)
kills = st.none() | st.integers(1, 60)


class History(RuleBasedStateMachine):
    """Commands run in this process, through the real git and DVC. A kill is a real one, of a forked child."""

    def __init__(self):
        super().__init__()
        self.folder = Path(mkdtemp())
        self.study = reopened(create_study(self.folder / "study", "pneumonia"), "data.min_patients=5")
        command(self.study.root, "dvc", "remote", "add", "--default", "vault", self.folder / "vault")
        self.sheets = [admit(self.folder / f"month-{month}", numbers) for month, numbers in enumerate(MONTHS)]
        add_images(self.study, self.sheets[0].parent, self.sheets[0])
        self.expected, self.withdrawn, self.homes, self.commits = set(MONTHS[0]), set(), {}, []
        self.split(0)
        self.commit_and_push()

    def teardown(self):
        shutil.rmtree(self.folder)

    def present(self):
        return {int(file.stem.rpartition(PLANTED_ID)[2]) for file in self.study.raw.glob("batch-*/*.dcm")}

    def attempt(self, kill, work, then):
        """After a kill the work is either done or not, and the next command leaves nothing in between."""
        was_cut = killed_at(kill, self.study, work)
        recover(self.study)
        if not (was_cut and self.present() == self.expected):
            self.expected = then

    @rule(month=months, kill=kills)
    def add(self, month, kill):
        sheet, then = self.sheets[month], self.expected | set(MONTHS[month]) - self.withdrawn
        if self.expected.isdisjoint(MONTHS[month]):
            self.attempt(kill, lambda study: add_images(study, sheet.parent, sheet), then)

    @rule(month=months, kill=kills)
    def drop(self, month, kill):
        images = current_records(self.study).images
        for batch in set(images.loc[images["patient"].isin(f"{PLANTED_ID}{n}" for n in MONTHS[month]), "batch"]):
            self.attempt(kill, lambda study, b=batch: drop_batches(study, b), self.expected - set(MONTHS[month]))

    @rule(choice=choices, label=st.sampled_from(["normal", "pneumonia", "uncertain"]), kill=kills)
    def correct(self, choice, label, kill):
        paths = current_records(self.study).images["path"]
        table = write(self.folder / "correction.csv", "file,label", f"{paths.iloc[choice % len(paths)]},{label}")
        self.attempt(kill, lambda study: correct_labels(study, table), self.expected)

    @rule(choice=choices, kill=kills)
    def withdraw(self, choice, kill):
        number = sorted(self.expected)[-1 - choice % len(self.expected)]
        self.attempt(
            kill, lambda study: remove_patient(study, f"{PLANTED_ID}{number}", "asked"), self.expected - {number}
        )
        self.withdrawn |= {number} - self.expected

    @rule(seed=choices)
    def split(self, seed):
        self.study = reopened(self.study, f"split.seed={seed}")
        run_stages(self.study, "ingest", "validate", "split")
        for name in ("splits.csv", "development.csv"):  # the second is all that training reads
            for patient, split in output(self.study, name)[["patient", "split"]].to_numpy():
                assert self.homes.setdefault(patient, split) == split

    @rule()
    def commit_and_push(self):
        commit(self.study.root)
        with dvc_repo.opened(self.study) as repo:
            repo.push(["data/raw.dvc", "data/key.dvc"])
        self.commits.append((command(self.study.root, "git", "rev-parse", "HEAD").stdout.strip(), self.expected))

    @rule(choice=choices, how=st.sampled_from(["checkout", "pull", "pull into an empty cache"]))
    def go_back(self, choice, how):
        target, patients = self.commits[choice % len(self.commits)]
        command(self.study.root, "git", "checkout", "--force", target)
        artifacts.LEDGER.at(self.study).unlink(missing_ok=True)
        if how.endswith("cache"):
            shutil.rmtree(self.study.root / ".dvc/cache")
            dvc_repo.forget_indexes(self.study)
        with dvc_repo.opened(self.study) as repo:
            if how.endswith("cache"):
                repo.fetch(all_commits=True)
            (repo.checkout if how == "checkout" else repo.pull)(["data/raw.dvc", "data/key.dvc"], force=True)
        self.expected = patients - self.withdrawn
        assert self.present() >= self.expected
        recover(self.study)

    @rule(kill=kills)
    def purge(self, kill):
        killed_at(kill, self.study, lambda study: purge_remote(study, "vault"))
        purge_remote(self.study, "vault")
        assert holders(self.folder / "vault", *self.traces()) == []

    def traces(self):
        return [f"{PLANTED_ID}{number}".encode() for number in self.withdrawn]

    @invariant()
    def everyone_is_there_but_the_withdrawn(self):
        assert self.present() == self.expected
        assert pipeline.DATA not in pipeline.changed(self.study)
        assert holders(self.study.root, *self.traces()) == []


TestHistory = pytest.mark.slowest(pytest.mark.long(History.TestCase))
TestHistory.settings = settings(
    max_examples=5,
    stateful_step_count=25,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
