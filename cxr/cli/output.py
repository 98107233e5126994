"""Text that several commands print."""

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from cxr.api import OpenStudy
    from cxr.gate.verdict import Judgement
    from cxr.promotion.review_record import Reviewed
    from cxr.study import Study

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def found_study() -> "Study":
    from cxr.study import Study

    study = Study.around()
    if study.is_shared:
        os.umask(0o007)  # so that the next member can change what this one makes
    return study


def current_study() -> "Study":
    study = found_study()
    _ = study.settings  # before the slow imports
    from cxr.intake.recovery import checked_and_mended

    return checked_and_mended(study)


def open_study() -> "OpenStudy":
    from cxr.api import OpenStudy

    return OpenStudy(found_study().root)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_review(reviewed: "Reviewed") -> None:
    from cxr.reports.figures import synthetic_note, verdict_sentence, with_interval

    review, judgement = reviewed.review, reviewed.review.judgement
    synthetic = synthetic_note(review.synthetic)
    print(f"Version {review.version}: {judgement.verdict}{synthetic}. {verdict_sentence(judgement)}\n")
    print_judgement(judgement)
    if review.hit_rates:
        rows = [
            [name, f"{own.images:,}", with_interval(own.model, ""), with_interval(own.average_position, "")]
            for name, own in review.hit_rates.items()
        ]
        print()
        print_table([["Finding", "Boxed images", "Its map hits a box", "Its average position does"], *rows])
    for caution in review.cautions:
        print(f"\nCaution: {caution}")
    print(f"\nReview page: {reviewed.page}")


def print_judgement(judgement: "Judgement") -> None:
    from cxr.reports.figures import criterion_cells, finding_rows

    criteria = judgement.criteria
    if len(judgement.findings) > 1:  # the page has each one's criteria
        print_table(finding_rows(judgement))
        criteria = [criterion for criterion in criteria if not criterion.finding]
    else:
        rows = [[criterion.title, *criterion_cells(criterion), criterion.result] for criterion in criteria]
        print_table([["Criterion", "Limit", "Estimate", "Interval", "Result"], *rows])
    for criterion in criteria:
        if criterion.estimate.value is None and criterion.result != "pass":
            print(f"\n{criterion.title} {criterion.note}")
