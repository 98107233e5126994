"""Put simulated models through the whole gate, and print the tables of docs/gate.md and docs/monitoring.md.

python benchmarks/gate_simulation.py [--trials N] [--table NAME]
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from populations import POLICY, Scenario, Shipped, draw, draw_test, mix, print_table, separation, ship, tuned
from scipy import special

from cxr.evaluation.auc import auc
from cxr.evaluation.cases import Cases
from cxr.gate.comparisons import Pair
from cxr.gate.findings import Evidence
from cxr.gate.floors import floors
from cxr.gate.sample_size import chance_of_passing
from cxr.gate.verdict import Judgement, judge
from cxr.monitoring.outcomes import against_floor

FIRST = Scenario("", champion=None)
SITES = replace(FIRST, confounding=0.95)
FLAWLESS = Scenario("", 1 - 1e-9, 1 - 1e-9, blind_spot=0.02)
WRONG = [
    replace(FIRST, name="Sensitivity 90%", sensitivity=0.9),
    replace(FIRST, name="Specificity 70%", specificity=0.7),
    replace(FIRST, name="Sensitivity 90%, two images a patient", sensitivity=0.9, images_a_patient=2),
    Scenario("Sensitivity 94% against 99%", 0.995, 0.995, sensitivity=0.94, behind=0.05),
    Scenario("Specificity 85% against 90%", 0.995, 0.995, specificity=0.85, behind=0.05),
    Scenario("AUC 0.96 against 0.98", candidate=0.96),
    Scenario("AUC 0.96 against 0.98, models correlated 0.5", candidate=0.96, between_models=0.5),
    Scenario("AUC 0.97, as the champion's, against an anchor of 0.99", 0.97, 0.97, anchor=0.99),
    Scenario("AUC 0.995, but blind to 2% of the healthy", 0.995, 0.995, blind_spot=0.02 / 0.995),
    replace(
        FLAWLESS, name="Flawless, but blind to 2% of the healthy, 180 + 180 patients", positives=180, negatives=180
    ),
    replace(SITES, name="Mostly knows the site: AUC 0.75 within one", candidate=0.75, site_effect=4),
    replace(SITES, name="The same with AUC 0.80", candidate=0.8, site_effect=4),
    replace(SITES, name="Half knows the site: AUC 0.80 within one", candidate=0.8, site_effect=1.5),
]


def evidence_of(rng: np.random.Generator, scenario: Scenario) -> Evidence:
    shipped, test = ship(rng, scenario), draw_test(rng, scenario)
    cases = {name: model.cases(test, name) for name, model in shipped.items()}
    pairs = {name: Pair(cases["candidate"], reference) for name, reference in cases.items()}
    probes = {"probe": test.outputs["probe"], "site": test.site.astype(float)}
    return Evidence(cases["candidate"], pairs.get("champion"), pairs.get("anchor"), probes)


def verdict_rates(scenario: Scenario, trials: int, look: int = 1) -> Counter[str]:
    """How often the gate gives each verdict, and how often each of its criteria passes."""
    rng, counts = scenario.generator(), Counter[str]()
    for _ in range(trials):
        judgement = judge({"": evidence_of(rng, scenario)}, POLICY, look)
        counts.update([judgement.verdict, *{row.key for row in judgement.criteria if row.verdict == "pass"}])
    return Counter({key: count / trials for key, count in counts.items()})


def first_model(patients: int, true_auc: float, **changes: float) -> Scenario:
    return replace(FIRST, name=f"{patients} {true_auc}", candidate=true_auc, **changes).in_a_study_of(patients)


def successor(patients: int, true_auc: float, correlation: float) -> Scenario:
    return Scenario(f"{patients} {true_auc}", true_auc, true_auc, between_models=correlation).in_a_study_of(patients)


def alone(cases: pd.DataFrame, first_labels: Judgement | None = None) -> Judgement:
    return judge({"": Evidence(cases, None, None, {"probe": np.zeros(len(cases))})}, POLICY, 1, first_labels)


def with_refusals(rng: np.random.Generator) -> Judgement:
    """It finds 88%, and refuses 40% of the ill."""
    scenario = replace(FIRST, sensitivity=0.88)
    cases = ship(rng, scenario)["candidate"].cases(draw_test(rng, scenario), "candidate")
    refused = (cases["label"] == 1) & (rng.random(len(cases)) < 0.4)
    return alone(cases.assign(refusal=np.where(refused, "refused", ""), predicted=cases["predicted"] | refused))


def with_follow_ups(rng: np.random.Generator) -> Judgement:
    """It finds 87.7% on first films. Half of the ill have four later ones, of which it finds 99%."""
    scenario = replace(FIRST, sensitivity=0.877)
    cases = ship(rng, scenario)["candidate"].cases(draw_test(rng, scenario), "candidate").assign(date="2024-01-01")
    known = cases[(cases["label"] == 1) & (rng.random(len(cases)) < 0.5)]
    scores = special.ndtri(0.99) + rng.normal(size=(4, len(known)))
    later = [known.assign(date=f"2024-02-0{day}", score=own, predicted=own >= 0) for day, own in enumerate(scores, 1)]
    return alone(pd.concat([cases, *later], ignore_index=True).astype({"predicted": int}))


def with_corrections(rng: np.random.Generator) -> Judgement:
    """It finds 89%. Its misses are read again, and 40% of them become negative."""
    scenario = replace(FIRST, sensitivity=0.89)
    cases = ship(rng, scenario)["candidate"].cases(draw_test(rng, scenario), "candidate")
    corrected = (cases["predicted"] == 0) & (rng.random(len(cases)) < 0.4)
    return alone(cases.assign(label=cases["label"].mask(corrected, 0)), first_labels=alone(cases))


TRICKS = {"Refusals": with_refusals, "Follow-up films": with_follow_ups, "One-sided corrections": with_corrections}


def ever_passes(rng: np.random.Generator, correlation: float, monthly_growth: int, months: int = 12) -> bool:
    """Each month's model has a specificity of just 70%. Only the floors are asked, so the gate passes no more."""
    start, most = 234, 234 + months * monthly_growth
    shared = rng.normal(size=most)
    ill = pd.DataFrame({"label": 1, "group": -1 - np.arange(390), "score": 1.0, "predicted": 1})
    for month in range(months):
        score = mix(shared, rng.normal(size=most), correlation)[: start + month * monthly_growth] - special.ndtri(0.7)
        well = pd.DataFrame({"label": 0, "group": np.arange(len(score)), "score": score, "predicted": 1 * (score >= 0)})
        cases = pd.concat([ill, well])
        if all(row.verdict == "pass" for row in floors(Cases.of(cases), POLICY, month + 1)):
            return True
    return False


def sensitivity_after_choosing(rng: np.random.Generator, recipes: int) -> float:
    """The true sensitivity of the best of several equal recipes, when validation chooses it and its threshold."""
    scenario = first_model(400, 0.95)
    first = draw(rng, scenario, scenario.validation)
    signal, shared = separation(0.95) * first.positive, rng.normal(size=scenario.validation)
    outputs = {str(number): signal + mix(shared, rng.normal(size=len(shared)), 0.5) for number in range(recipes)}
    validation, plain = replace(first, outputs=outputs), Shipped.cut_at(0)
    best = max(outputs, key=lambda name: auc(Cases.of(plain.cases(validation, name))).value or 0)
    model = tuned(validation, best, scenario)
    return float(special.ndtr(separation(0.95) - model.output_at(model.threshold)))


def first_alarm(rng: np.random.Generator, rates: list[float], patients: int, floor: float = 0.9) -> float:
    """The first batch, from 1, with an alarm. Each batch has its own true rate."""
    errors = rng.binomial(patients, 1 - np.array(rates))
    for batch in range(1, len(rates) + 1):
        if against_floor("sensitivity", errors[:batch].tolist(), [patients] * batch, floor).result == "drift":
            return batch
    return np.inf


def print_reach(trials: int) -> None:
    def row(title: str, scenarios: list[Scenario]) -> list[str]:
        test = scenarios[0].positives, scenarios[0].negatives
        advised = (chance_of_passing(own.candidate, test, POLICY) for own in scenarios)
        passed = (verdict_rates(own, trials)["pass"] for own in scenarios)
        sites = (verdict_rates(replace(own, confounding=0.95), trials)["pass"] for own in scenarios)
        shares = (" / ".join(f"{share:.1%}" for share in own) for own in (passed, advised, sites))
        return [title, "{} + {}".format(*test), *shares]

    def rows() -> Iterator[list[str]]:
        for patients in (400, 800, 2000, 6388):
            yield row(f"{patients:,}", [first_model(patients, true_auc) for true_auc in (0.95, 0.98)])
        yield row("A given test folder", [replace(FIRST, candidate=true_auc) for true_auc in (0.95, 0.98)])

    print_table(["Patients in all", "In test", "Passes", "cxr's advice", "Passes, with sites 95% confounded"], rows())


def print_successors(trials: int) -> None:
    def rows() -> Iterator[list[str]]:
        for patients, correlation, look in ((2000, 0.8, 1), (2000, 0.8, 3), (2000, 0.95, 1), (6388, 0.8, 1)):
            rates = [verdict_rates(successor(patients, own, correlation), trials, look) for own in (0.95, 0.98)]
            keys = ("pass", "sensitivity_vs_champion", "specificity_vs_champion", "auc_vs_champion")
            shares = (" / ".join(f"{own[key]:.1%}" for own in rates) for key in keys)
            yield [f"{patients:,}", str(correlation), str(look), *shares]

    print_table(["Patients", "Correlation", "Look", "Passes", "Sensitivity met", "Specificity met", "AUC met"], rows())


def print_wrong(trials: int) -> None:
    def rows() -> Iterator[list[str]]:
        for scenario in WRONG:
            yield [scenario.name, f"{verdict_rates(scenario, trials)['pass']:.1%}"]
        rng = np.random.default_rng(0)
        for name, trick in TRICKS.items():
            yield [name, f"{np.mean([trick(rng).verdict == 'pass' for _ in range(trials)]):.1%}"]
        for correlation, growth in ((0.8, 0), (0.8, 20), (0, 0)):
            name = f"Twelve looks at specificity 70%, models correlated {correlation}, {growth} new patients a month"
            yield [name, f"{np.mean([ever_passes(rng, correlation, growth) for _ in range(trials)]):.1%}"]

    print_table(["Candidate", "Passes"], rows())


def print_choice(trials: int) -> None:
    def mean(recipes: int) -> str:
        rng = np.random.default_rng(0)
        return f"{np.mean([sensitivity_after_choosing(rng, recipes) for _ in range(trials)]):.1%}"

    print_table(["Recipes compared", "True sensitivity"], ([str(recipes), mean(recipes)] for recipes in (1, 2, 5)))


def print_monitoring(trials: int) -> None:
    rng = np.random.default_rng(0)

    def caught(rate: float, patients: int, good_months: int) -> str:
        alarms = [first_alarm(rng, [0.95] * good_months + [rate] * 6, patients) for _ in range(trials)]
        return f"{np.isfinite(alarms).mean():.1%}"

    def false_alarms(sensitivity: float, specificity: float, patients: int, batches: int) -> str:
        year = ([sensitivity] * batches, patients), ([specificity] * batches, 5 * patients, 0.7)
        return f"{np.mean([min(first_alarm(rng, *own) for own in year) < np.inf for _ in range(trials)]):.1%}"

    falls = (
        [f"{rate:.0%}", str(ill), caught(rate, ill, 0), caught(rate, ill, 6)] for rate, ill in ((0.75, 20), (0.85, 200))
    )
    print_table(["Falls to", "Ill patients a month", "Caught in six months", "After six good months"], falls)
    steady = (
        [str(batches), str(ill), false_alarms(0.9, 0.7, ill, batches), false_alarms(0.93, 0.75, ill, batches)]
        for batches, ill in ((12, 20), (12, 200), (52, 20))
    )
    print_table(["Batches a year", "Ill patients in each", "False alarm at both floors", "At 93% and 75%"], steady)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    tables = {
        "reach": print_reach,
        "successors": print_successors,
        "wrong": print_wrong,
        "choice": print_choice,
        "monitoring": print_monitoring,
    }
    parser.add_argument("--table", choices=list(tables))
    arguments = parser.parse_args()
    for name in [arguments.table] if arguments.table else tables:
        tables[name](arguments.trials)


if __name__ == "__main__":
    main()
