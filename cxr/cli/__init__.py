"""The command line: arguments in, text out. Heavy imports stay inside the commands."""

import os
import re
import sys
from typing import Annotated

import typer

from cxr.cli import data, decisions, judging, pipeline, scoring, services
from cxr.errors import CxrError
from cxr.process.environment import yield_busy_cores
from cxr.process.garbage_collection import collect_rarely
from cxr.process.progress import logger, show_progress

INTERRUPTED = 130

app = typer.Typer(
    help="Train, compare and promote chest X-ray classifiers. Try: cxr init demo --preset demo; cd demo; cxr run",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (pipeline, decisions, judging, scoring, services):
    app.add_typer(commands.app)
app.add_typer(data.app, name="data", help="Add, correct, drop and withdraw images.")


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"cxr {version('cxr')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show cxr's version.")] = False,
) -> None:
    pass


def main() -> None:
    collect_rarely()
    yield_busy_cores()
    show_progress()
    # A file's name must not end a command on a terminal that cannot show it.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="cxr")
    except (CxrError, OSError) as error:
        logger.error(f"{error}")
        sys.exit(1)
    except ModuleNotFoundError as error:
        logger.error(f"This needs {error.name}, which is not installed. Install all of cxr: pip install .")
        sys.exit(1)
    except SystemExit as exit:
        if exit.code == INTERRUPTED and "DVC_ROOT" not in os.environ:
            logger.info("\nStopped by Ctrl-C. What had finished is kept, and the same command goes on from there.")
        raise
    except Exception as error:
        # Each library has an error of its own for that.
        if not re.search("No space left on device|disk is full", f"{error} {error.__cause__}"):
            raise
        logger.error("The disk is full. Make room, then try again.")
        sys.exit(1)
