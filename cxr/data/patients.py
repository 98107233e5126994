"""Who is one patient, when ids come from more than one issuer.

In a study with several issuers, `1001@NORTH` and `1001@SOUTH` are two patients. With one, the id alone will do.
"""

import itertools
from collections import defaultdict

import pandas as pd

from cxr.data.identity import comparable, patient_identity, without_padding

UNKNOWN_ISSUER = "?"


def with_issuer(identifier: str, issuer: str) -> str:
    return f"{identifier}@{issuer or UNKNOWN_ISSUER}"


def patient_names(ids: pd.Series, issuers: pd.Series) -> list[str]:
    """An image that states no issuer takes that of its id's other images, if they have just one."""
    stated: dict[str, dict[str, str]] = defaultdict(dict)
    for identifier, issuer in zip(ids, issuers, strict=True):
        if identifier and issuer:
            stated[without_padding(identifier)].setdefault(comparable(issuer), issuer)
    names = []
    for identifier, issuer in zip(ids, issuers, strict=True):
        known = stated.get(without_padding(identifier), {})
        only = next(iter(known.values())) if len(known) == 1 else known.get(comparable(issuer), "")
        names.append(with_issuer(identifier, only) if known else identifier)
    return names


def possibly_one_person(images: pd.DataFrame) -> list[list[str]]:
    """Pairs of identities that must share a split, since a hospital may rename its issuer or leave it out.

    They have one id, and either the same sex and year of birth, or no issuer on one side.
    """
    images = images[images["patient"].str.contains("@", regex=False)]
    born = pd.to_numeric(images["date"].str[:4], errors="coerce") - pd.to_numeric(images["age"], errors="coerce")
    namesakes = defaultdict(set)
    for name, sex, year in zip(images["patient"], images["sex"], born.fillna(0), strict=True):
        namesakes[without_padding(name.partition("@")[0])].add((name, sex, year))
    return [
        [patient_identity(one), patient_identity(other)]
        for members in namesakes.values()
        for (one, sex, year), (other, other_sex, other_year) in itertools.permutations(members, 2)
        if one.endswith(f"@{UNKNOWN_ISSUER}") or (sex == other_sex and year and abs(year - other_year) <= 1)
    ]
