"""Progress and warnings go through the logger `cxr`. Standard output is kept for results."""

import logging
import sys

logger = logging.getLogger("cxr")


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        kind = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        print(kind + record.getMessage(), file=sys.stderr, flush=True)


def show_progress() -> None:
    """For a process that is cxr's own. Messages may name patients, so no other handler gets them."""
    logger.handlers, logger.propagate = [_Terminal()], False
    logger.setLevel(logging.INFO)
