"""The command line: arguments in, text out. Heavy imports stay inside the commands."""

import sys

import typer

from cxr.cli import data, decisions, pipeline, scoring, services
from cxr.errors import CxrError

app = typer.Typer(
    help="Train, compare and promote chest X-ray classifiers. Try: cxr init demo --preset demo; cd demo; cxr run",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (pipeline, decisions, scoring, services):
    app.add_typer(commands.app)
app.add_typer(data.app, name="data", help="Add, correct and withdraw images.")


def main() -> None:
    # A file's name must not end a command on a terminal that cannot show it.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="cxr")
    except (CxrError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
