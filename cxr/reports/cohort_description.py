"""Who the patients of a review are, as CLAIM and STARD ask."""

import pandas as pd

MOST_NAMED = 4
# This table also goes to MLflow, where it must single nobody out.
FEWEST_DESCRIBED, OLDEST = 5, 90


def characteristics(columns: dict[str, pd.DataFrame]) -> dict[str, list[str]]:
    """A row for each thing that is known of any image, with a text for each set of images."""
    counts = {"Patients": [f"{own['group'].nunique():,}" for own in columns.values()]}
    counts["Images"] = [f"{len(own):,}" for own in columns.values()]
    too_few = [own["group"].nunique() < FEWEST_DESCRIBED for own in columns.values()]
    patients = [own.sort_values("date").drop_duplicates("group") for own in columns.values()]
    rows = {"Age in years: median, and the middle half": [_ages(own["age"]) for own in patients]}
    rows["Sex"] = [_shares(own["sex"]) for own in patients]
    for column in ("view", "site", "scanner"):
        rows[f"{column.capitalize()}, by image"] = [_shares(own[column]) for own in columns.values()]
    rows["Examined"] = [_period(own["date"]) for own in columns.values()]
    return counts | {
        title: ["too few to describe" if few else text or "unknown" for text, few in zip(texts, too_few, strict=True)]
        for title, texts in rows.items()
        if any(texts)
    }


def kinds_of_negatives(test: pd.DataFrame) -> dict[str, int]:
    """Patients by what their label says. One may have several kinds."""
    negatives = test[test["label"] == 0]
    kinds = negatives.assign(kind=negatives["kinds"].str.split("|")).explode("kind")
    counts = kinds.groupby(kinds["kind"].replace("", "not stated"))["group"].nunique()
    return dict(counts.sort_values(ascending=False, kind="stable").to_dict())


def _ages(texts: pd.Series) -> str:
    ages = pd.to_numeric(texts, errors="coerce").clip(upper=OLDEST)
    if ages.isna().all():
        return ""
    known = f", known for {ages.notna().mean():.0%}" * bool(ages.hasnans)
    return "{1:.3g} ({0:.3g} to {2:.3g})".format(*ages.quantile([0.25, 0.5, 0.75])) + known


def _shares(values: pd.Series) -> str:
    if (values == "").all():
        return ""
    shares = (
        values.replace("", "unknown")
        .value_counts(normalize=True)
        .sort_index()
        .sort_values(ascending=False, kind="stable")
    )
    named = [f"{name} {share:.0%}" for name, share in shares[:MOST_NAMED].items()]
    rest = shares[MOST_NAMED:]
    return ", ".join(named + [f"{len(rest)} others {rest.sum():.0%}"] * bool(len(rest)))


def _period(dates: pd.Series) -> str:
    months = dates[dates != ""].str[:7]
    return " to ".join(dict.fromkeys([months.min(), months.max()])) if len(months) else ""
