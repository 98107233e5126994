"""Who is one patient.

In a study with several issuers, `1001@NORTH` and `1001@SOUTH` are two patients. With one, the id alone will do.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cxr.files import short_digest
from cxr.labels.spelling import comparable, without_padding

UNKNOWN_ISSUER = "?"
_NAMES = ["patient", "exam", "picture", "sha256"]


def patient_identity(patient: str) -> str:
    """`007` and `7` count as one patient: keeping two people in one split is harmless, and parting one is a leak."""
    return f"patient:{without_padding(patient)}"


def identities(images: pd.DataFrame) -> list[list[str]]:
    """For each image, every name under which it or its patient could turn up again."""
    rows = images.reindex(columns=_NAMES, fill_value="").to_numpy()
    possible = (
        (patient_identity(patient), f"exam:{exam}", f"picture:{picture}", f"file:{sha256}")
        for patient, exam, picture, sha256 in rows
    )
    return [[name for name in names if name.partition(":")[2]] for names in possible]


def patient_groups(images: pd.DataFrame, links: Sequence[list[str]] = ()) -> list[str]:
    """Images that share an id, an examination or a picture, or that `links` ties, count as one patient's."""
    return connected_sets(identities(images), [*links, *_possibly_one_person(images)])


def connected_sets(names: Sequence[list[str]], links: Sequence[list[str]]) -> list[str]:
    """Names each image's connected set by its least member, so that file order cannot matter."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    nodes = {name: number for number, name in enumerate({name for row in (*names, *links) for name in row})}
    edges = np.array([(nodes[row[0]], nodes[name]) for row in (*names, *links) for name in row], int).reshape(-1, 2)
    graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(len(nodes), len(nodes)))
    component = csgraph.connected_components(graph, directed=False)[1]
    least: dict[int, str] = {}
    for name in sorted(nodes):
        least.setdefault(component[nodes[name]], name)
    return ["g" + short_digest(least[component[nodes[row[0]]]])[:12] for row in names]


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


def _possibly_one_person(images: pd.DataFrame) -> list[list[str]]:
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
