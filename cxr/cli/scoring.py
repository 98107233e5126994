"""Putting a model to work."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cxr.errors import CxrError

app = typer.Typer()


@app.command(epilog="Example: cxr predict /exports/today --out scores.csv")
def predict(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Image files, or folders of them.")],
    model: Annotated[str, typer.Option(metavar="REF", help="An alias, a version or a model folder.")] = "champion",
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="Write here, not to standard output.")] = None,
) -> None:
    """Score images."""
    from cxr.data.folders import why_never_an_image
    from cxr.files import csv_text, write_csv
    from cxr.intake.sources import list_files
    from cxr.promotion.loading import load_model

    files = []
    for path in paths:
        if not path.exists():
            raise CxrError(f"{path} does not exist. Check the path.")
        if path.is_dir():
            files += [file for file in list_files(path) if not why_never_an_image(file.relative_to(path).as_posix())]
        else:
            files.append(path)
    if out and out.suffix.lower() != ".csv":
        raise typer.BadParameter("must end in .csv", param_hint="--out")
    loaded = load_model(model)
    if loaded.spec.synthetic:
        print("warning: this model was trained on synthetic phantoms.", file=sys.stderr)
    scores = loaded.predict(files)
    if out:
        write_csv(out, scores)
    else:
        print(csv_text(scores), end="")
