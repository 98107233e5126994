"""Measuring cxr's models and anyone's scores on one set of cases. Nothing is trained or registered."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cxr.cohort.fingerprints import StudyKey, set_digest
from cxr.errors import CxrError
from cxr.evaluation.subgroups import subgroups
from cxr.files import timestamp, value_digest
from cxr.gate.findings import Evidence, Unreported
from cxr.gate.verdict import judge
from cxr.intake.recovery import recover
from cxr.journal.entries import Journal
from cxr.journal.looks import look_at, record_labels, record_look
from cxr.judging.case_sets import CaseSet, FolderCases, SplitCases, TableCases
from cxr.judging.result import Evaluation, write_evaluation
from cxr.labels.tables.sheets import is_sheet
from cxr.labels.task import Task, cases_of
from cxr.model.folder import ModelSpec
from cxr.model.predictor import Model
from cxr.promotion import cautions
from cxr.promotion.loading import Ref, is_registered, model_of
from cxr.promotion.standing import standing
from cxr.reports.evaluation_content import EvaluationContent, Judged
from cxr.scorers.outside import Calls, Thresholds, against_it_if_missing, calls_of_table
from cxr.scorers.score_table import read_score_table
from cxr.scorers.side_by_side import beside, paired
from cxr.services.dvc.files import data_version
from cxr.settings import Settings
from cxr.stages.before_a_run import update_splits
from cxr.stages.inputs import images_in_use
from cxr.stages.seen_patients import gaps_in_the_check, keys_at_hand
from cxr.study import Study, artifacts
from cxr.study.params import settings_without_a_study


@dataclass(frozen=True)
class Scorer:
    name: str
    calls: dict[str, Calls]  # by finding
    cautions: list[str]
    model: Model | None = None


def evaluate(
    study: Study | None,
    source: Path | None,
    labels: Path | None,
    models: Sequence[Ref],
    tables: Sequence[Path],
    threshold: Thresholds,
    columns: Sequence[str],
    out: Path | None,
) -> Evaluation:
    """Without any `models` or `tables`, it is the champion that is measured."""
    if source and is_sheet(source) and not labels:
        labels, tables, source = source, tables or [source], None
    if not tables and (threshold is not None or columns):
        raise CxrError("--threshold and --column are for --scores. A cxr model is measured at its own threshold.")
    champion = standing(study)["champion"] if study else None
    if not (models or tables or champion):
        raise CxrError("There is no champion to measure. Name a model with --model, or a table with --scores.")
    loaded = {ref: model_of(study, ref) for ref in models or ([] if tables else [str(champion)])}
    spec = next((model.spec for model in loaded.values()), None)
    settings = study.settings if study else settings_without_a_study(spec.finding_names if spec else [])

    with ExitStack() as held:
        if study:
            held.enter_context(study.exclusively())
            recover(study)
        cases = _case_set(study, settings, source, labels or None, tables, held)
        scorers = [_of_model(study, settings, cases, model, ref) for ref, model in loaded.items()]
        scorers += _of_tables(settings, cases, tables, threshold, columns, labels)
        rival = next((own for own in scorers if own.model and own.model.version == str(champion)), None)
        if champion and not rival and not isinstance(cases, TableCases):
            scorers.append(rival := _of_model(study, settings, cases, model_of(study, champion), champion))
        judged = [_judged(study, settings, cases, scorer, rival, rival or scorers[0]) for scorer in scorers]
        phantoms = bool((cases.images["synthetic"] != "").any())
        content = EvaluationContent(
            title=cases.title,
            made=timestamp(),
            settings=settings,
            images=cases.images,
            left_out={reason: count for reason, count in cases.left_out.items() if count},
            scorers=judged,
            rival=(rival or scorers[0]).name,
            synthetic=phantoms or any(own.model and own.model.spec.synthetic for own in scorers[:1]),
        )
        return write_evaluation(content, out or (artifacts.EVALUATIONS.at(study) if study else Path.cwd()))


def _case_set(
    study: Study | None,
    settings: Settings,
    source: Path | None,
    labels: Path | None,
    tables: Sequence[Path],
    held: ExitStack,
) -> CaseSet:
    if source:
        return FolderCases(source, labels, settings, study, held)
    if study and not labels and data_version(study):
        update_splits(study)
        cases = SplitCases(study)
        record_labels(study, cases.images)
        return cases
    if table := labels or next(iter(tables), None):
        return TableCases(table, settings, study)
    raise CxrError("There are no images to measure it on. Give a labelled folder: cxr evaluate FOLDER")


def _of_model(study: Study | None, settings: Settings, cases: CaseSet, model: Model, ref: Ref) -> Scorer:
    """Without the patients that it has seen."""
    name = f"version {model.version}" if is_registered(ref) else f"model {Path(str(ref)).resolve().name}"
    spec, task, scores, said = model.spec, Task(settings.task), cases.scores(model), []
    images = cases.images
    if its_study := _study_with_key(study, ref, spec):
        seen = cases.seen_by(model, its_study)
        images, said = images[~seen], list(gaps_in_the_check(its_study, spec.ancestors).values())
        if seen.any():
            said.append(
                f"It has learnt from the patients of {seen.sum():,} images, which count in none of its figures."
            )
    else:
        said.append("It may have learnt from some of these patients. Without its study's key, nobody can check that.")
    calls = {}
    for finding, at in task.matching(spec.finding_names).items():
        point = spec.findings[at]
        if not (finding.is_named_by(point.finding) or (study and spec.key_id == StudyKey(study.key).id)):
            said.append(f"It was trained to find {point.finding}, and is judged on {finding.name}.")
        own = cases_of(images, finding).join(scores[at].assign(given=scores[at]["probability"]))
        calls[finding.name] = Calls("model", against_it_if_missing(own), point.threshold, "the model's own")
    if not calls:
        raise CxrError(f"{name.capitalize()} reports {spec.subject}, and this task has none of those.")
    return Scorer(name, calls, [*said, *cautions.about_pretraining(spec.architecture)], model)


def _study_with_key(study: Study | None, ref: Ref, spec: ModelSpec) -> Study | None:
    candidates = [study] if study else []
    with suppress(CxrError):
        candidates += [] if is_registered(ref) else [Study.around(Path(str(ref)))]
    return next((own for own in candidates if spec.key_id in keys_at_hand(own)), None)


def _of_tables(
    settings: Settings,
    cases: CaseSet,
    tables: Sequence[Path],
    threshold: Thresholds,
    columns: Sequence[str],
    labels: Path | None,
) -> Iterator[Scorer]:
    task, names = Task(settings.task), [own.name for own in Task(settings.task).findings]
    for path in tables:
        has_the_labels = isinstance(cases, TableCases) and path.resolve() == (labels or tables[0]).resolve()
        truth = cases.label_headings if isinstance(cases, TableCases) and has_the_labels else []
        table = read_score_table(path, settings.data.columns, task, columns, truth)
        own = threshold
        if isinstance(threshold, dict) and path.stem in threshold:
            own = threshold[path.stem]
        names += [path.stem, *table.cells]
        for name, calls in calls_of_table(table, cases.catalog, cases.images, cases.development, settings, own):
            notes = [f"{finding}: " * task.has_several + note for finding, own in calls.items() for note in own.notes]
            yield Scorer(f"{path.stem} {name}" if len(tables) > 1 else name, calls, notes)
    if isinstance(threshold, dict) and (unknown := threshold.keys() - names):
        raise CxrError(f"--threshold names {min(unknown)!r}. It may name: {', '.join(dict.fromkeys(names))}.")


def _judged(
    study: Study | None, settings: Settings, cases: CaseSet, scorer: Scorer, champion: Scorer | None, rival: Scorer
) -> Judged:
    """A cxr model must keep up with the champion, as in a review. Anyone else stands on their own."""
    evidence: dict[str, Evidence | Unreported] = {}
    for finding in Task(settings.task).findings:
        if (calls := scorer.calls.get(finding.name)) is None:
            evidence[finding.name] = Unreported("It gives no score for this finding.", champion_reports_it=False)
            continue
        if calls.cases.empty and scorer is not champion and scorer.model and len(cases_of(cases.images, finding)):
            raise CxrError(f"{scorer.name.capitalize()} has learnt from every one of these patients. Give it others.")
        theirs = champion.calls.get(finding.name) if champion and scorer.model and scorer is not champion else None
        probes = None if calls.kind == "reads" else cases.probes(finding)
        evidence[finding.name] = Evidence(
            test=calls.cases,
            champion=paired(calls.cases, theirs.cases) if theirs else None,
            anchor=None,
            probes=None
            if probes is None
            else {str(at): own[calls.cases.index].to_numpy() for at, own in probes.items()},
        )
    look, said = _look(study, cases, scorer, scorer is champion) if study else (1, [])
    judgement, smallest = judge(evidence, settings.promotion, look), settings.promotion.subgroup_min_patients
    figures = {
        name: beside(scorer.name, calls, rival.calls.get(name), settings.evaluation.prevalence_of(name))
        for name, calls in scorer.calls.items()
    }
    groups = {name: subgroups(calls.cases, smallest) for name, calls in scorer.calls.items()}
    if any((own.summary.by_patient["auc"].high or 1) < 0.5 for own in figures.values()):
        said.append("Its AUC is clearly under 0.5. A higher score must mean that the finding is likelier.")
    if not scorer.model and any(own.summary.by_patient["auc"].value == 1 for own in figures.values()):
        said.append("It agrees with every label. If the labels were taken from it, these figures say nothing.")
    said += cautions.about_shortfalls(judgement, groups, settings.promotion)
    return Judged(scorer.name, scorer is champion, judgement, figures, groups, [*scorer.cautions, *said])


def _look(study: Study, cases: CaseSet, scorer: Scorer, is_champion: bool) -> tuple[int, list[str]]:
    """Which look at the cases this is. A model's look at the test split counts as in a review, also from a folder."""
    if scorer.model is None:
        return _outside_look(study, cases, scorer)
    if not artifacts.SPLITS.at(study).is_file():
        return 1, []
    in_use = images_in_use(study)
    if not in_use.query("split == 'test'")["sha256"].isin(cases.images["sha256"]).any():
        return 1, []
    from cxr.promotion.decision_log import DecisionLog  # MLflow is slow to import
    from cxr.promotion.looks import use_of_test
    from cxr.services.mlflow.registry import Registry

    look = look_at(in_use, scorer.model.spec, scorer.model.digest)
    if not is_champion:
        record_look(study, look)
    with Registry.of(study) as registry:
        use = use_of_test(study, DecisionLog(registry), look)
    return use.look, cautions.about_threshold(use)


def _outside_look(study: Study, cases: CaseSet, scorer: Scorer) -> tuple[int, list[str]]:
    """Each further threshold for the same scores is another look, but spends nothing of the study's own models'."""
    key, journal = StudyKey(study.key), Journal(study)
    scores = [sorted(pd.to_numeric(calls.cases["given"]).dropna()) for calls in scorer.calls.values()]
    trial = {"scores": key.fingerprint(value_digest([scores, set_digest(cases.images)]))}
    trial["thresholds"] = value_digest([calls.threshold for calls in scorer.calls.values()])[:12]
    tried = sorted(
        (past for past in journal.facts("trials") if past["scores"] == trial["scores"]), key=lambda at: at["look"]
    )
    look = next((past["look"] for past in tried if past["thresholds"] == trial["thresholds"]), len(tried) + 1)
    journal.add("trials", [trial | {"look": look}])
    tuned = (
        "These scores were measured on these cases before, at another threshold. "
        "A threshold that is chosen by those results flatters the sensitivity and specificity shown."
    )
    return look, [tuned] * (look > 1)
