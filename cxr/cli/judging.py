"""Measuring a model, or anyone's scores."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cxr.cli.output import AsJson, open_study, print_json, print_judgement, print_table
from cxr.errors import CxrError, NoStudy

if TYPE_CHECKING:
    from cxr.judging.result import Evaluation

app = typer.Typer()


@app.command(epilog="Example: cxr evaluate --scores vendor.csv --threshold 50 --name 'Vendor A'")
def evaluate(
    source: Annotated[
        Path | None, typer.Argument(metavar="[SRC]", help="A labelled folder. By default the test split.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="The true labels. Without SRC, its rows are the cases.")
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(metavar="REF", help="An alias, a version or a folder. By default the champion.")
    ] = None,
    scores: Annotated[
        list[Path] | None, typer.Option(metavar="TABLE", help="Anyone's scores, or reads of yes and no.")
    ] = None,
    threshold: Annotated[
        list[str] | None,
        typer.Option(metavar="T", help="A score from T is positive. NAME=T is for one table, column or finding."),
    ] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="HEADING", help="Of the scores, if that is not plain.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Show these scores in each later review, so named.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the page and the rows here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure models, readers and products on the same patients. It trains and registers nothing."""
    from cxr import api

    options: dict[str, Any] = {"labels": labels, "model": model or (), "scores": scores or (), "out": out}
    options |= {"threshold": _thresholds(threshold or [], scores or []), "columns": column or ()}
    try:
        evaluation = open_study().evaluate(source, name=name, **options)
    except NoStudy:
        if name or not (source or labels or scores):
            raise
        evaluation = api.evaluate(source, **options)
    print_json(evaluation.as_json()) if as_json else _print_evaluation(evaluation)


def _thresholds(texts: list[str], tables: list[Path]) -> float | dict[str, float] | None:
    """Plain numbers are one for all, or one for each table."""
    parts = [text.rpartition("=") for text in texts]
    try:
        values = [float(number.replace(",", ".").removesuffix("%")) for *_, number in parts]
    except ValueError as error:
        raise typer.BadParameter("must be a number, or NAME=NUMBER", param_hint="--threshold") from error
    names = [name for name, *_ in parts]
    if not all(map(math.isfinite, values)):
        raise typer.BadParameter("must be a finite number", param_hint="--threshold")
    if names in ([], [""]):
        return next(iter(values), None)
    names = [table.stem for table in tables] if not any(names) and len(names) == len(tables) else names
    if not all(names) or len(set(names)) < len(names):
        raise CxrError("Give one --threshold for all, one for each --scores, or each as NAME=NUMBER with its own name.")
    return dict(zip(names, values, strict=True))


def _print_evaluation(evaluation: "Evaluation") -> None:
    from cxr.reports.figures import synthetic_note, verdict_sentence, with_interval

    content, keys = evaluation.content, ("auc", "sensitivity", "specificity")
    left_out = ", ".join(f"{count:,} {reason}" for reason, count in content.left_out.items())
    size = f"{len(content.images):,} images of {content.images['group'].nunique():,} patients"
    print(
        f"On {content.title}{synthetic_note(content.synthetic)}: {size}." + f" Left out: {left_out}." * bool(left_out)
    )
    for scorer in content.scorers:
        name, verdict = scorer.name + ", the champion" * scorer.is_champion, scorer.judgement.verdict
        print(f"\n{name}: {verdict}. {verdict_sentence(scorer.judgement, 'It')}")
        if scorer is content.scorers[0]:
            print()
            print_judgement(scorer.judgement)
        for caution in scorer.cautions:
            print(f"Caution: {caution}")
    for finding, scorers in content.by_finding.items():
        rows = [[finding, "Threshold", "AUC", "Sensitivity", "Specificity"]]
        for own in scorers:
            cut = "" if own.calls.threshold is None else f"{own.calls.threshold:.4g}"
            rows.append([own.name, cut, *(with_interval(own.summary.by_patient[key], key) for key in keys)])
            gaps = [with_interval(own.differences[key], f"{key}_vs_") if key in own.differences else "" for key in keys]
            rows += [[f"  less {content.rival}", "", *gaps]] * any(gaps)
        print()
        print_table(rows)
    for caution in content.cautions:
        print(f"\nCaution: {caution}")
    print(f"\nPage: {evaluation.page}\nA row for each image: {evaluation.rows_file}")
