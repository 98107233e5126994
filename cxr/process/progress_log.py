"""What a training has done so far, in a file that any of this host's processes may add to."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class ProgressLog:
    file: Path
    recipe: str = ""

    def note(self, **facts: Any) -> None:
        line = json.dumps({"recipe": self.recipe, "time": int(1000 * time.time()), **facts})
        with suppress(OSError), self.file.open("a", encoding="utf-8") as log:  # no training is lost for it
            log.write(line + "\n")

    def entries(self) -> list[dict[str, Any]]:
        found = []
        with suppress(OSError, ValueError):  # the last line may be half written
            for line in self.file.read_text(encoding="utf-8").splitlines():
                found.append(json.loads(line))
        return found
