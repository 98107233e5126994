"""Put simulated models of 14 findings through the whole gate, and print the table of docs/findings.md.

python benchmarks/findings_simulation.py [--trials N]
"""

import argparse
from collections import Counter
from dataclasses import dataclass, replace

from gate_simulation import evidence_of
from joblib import Parallel, delayed
from populations import Scenario, print_table

from cxr.gate.verdict import judge
from cxr.settings import PromotionSettings

NEGATIVES = 600
# Positive test patients. The last four are too rare to judge.
POSITIVES = dict(zip("ABCDEFGHIJKLMN", (400, 400, 300, 300, 250, 200, 200, 150, 150, 150, 30, 25, 15, 10), strict=True))
THREE = ("A", "B", "C")


@dataclass(frozen=True)
class Study:
    """Findings are drawn independently. `odd` names the one that gets the `flaw`, or with `*` all do."""

    name: str
    candidate: float = 0.98
    champion: float | None = None
    gating: tuple[str, ...] = ()
    odd: str = ""
    flaw: tuple[tuple[str, float], ...] = ()

    def scenario(self, finding: str) -> Scenario:
        sizes = {"positives": POSITIVES[finding], "negatives": NEGATIVES}
        sound = Scenario(finding, self.candidate, self.champion, **sizes, validation=2 * sum(sizes.values()))
        return replace(sound, **dict(self.flaw)) if self.odd in (finding, "*") else sound


STUDIES = [
    Study("First model, one finding with a sensitivity of just 90%", 0.995, odd="A", flaw=(("sensitivity", 0.9),)),
    Study("First model, all with a sensitivity of just 90%", odd="*", flaw=(("sensitivity", 0.9),)),
    Study("Gains on 13 (0.995 against 0.98), loses 0.02 on one", 0.995, 0.98, odd="A", flaw=(("candidate", 0.96),)),
    Study("The same, with only three gating", 0.995, 0.98, THREE, "A", (("candidate", 0.96),)),
    Study("Gains on 13, falls to 0.85 on one of 25 patients", 0.995, 0.98, odd="L", flaw=(("candidate", 0.85),)),
    Study("Sound first model"),
    Study("Sound first model, three gating", gating=THREE),
    Study("Successor that gains on all", 0.995, 0.98),
    Study("Equal successor", champion=0.98),
    Study("Equal successor, three gating", champion=0.98, gating=THREE),
]


def rates(study: Study, trials: int) -> dict[str, float]:
    rng, counts = Scenario(study.name).generator(), Counter[str]()
    for _ in range(trials):
        findings = {finding: evidence_of(rng, study.scenario(finding)) for finding in study.gating or POSITIVES}
        judgement = judge(findings, PromotionSettings(findings=list(study.gating)))
        flawed = [own for own in judgement.findings if study.odd in (own.name, "*")]
        counts.update([judgement.verdict, *{"shown" for own in flawed if own.result == "pass"}])
    return {key: counts[key] / trials for key in ("pass", "inconclusive", "fail", "shown")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials = parser.parse_args().trials
    found = Parallel(-1, return_as="generator")(delayed(rates)(study, trials) for study in STUDIES)
    rows = ([study.name, *map("{:.1%}".format, own.values())] for study, own in zip(STUDIES, found, strict=True))
    print_table(["Candidate", "Pass", "Inconclusive", "Fail", "A flawed finding is shown as passed"], rows)


if __name__ == "__main__":
    main()
