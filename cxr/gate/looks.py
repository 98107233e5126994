"""The chance of a false pass that each look at the test split may spend.

A look is one model scored on one state of the test split. All the looks that lead to one promotion share 5%.
"""

FIRST_LOOK, LATER_LOOKS = 0.03, 0.02


def tail_at(look: int) -> float:
    """3%, 1%, 0.33%, 0.17% and so on, which never add up to more than 5%."""
    return FIRST_LOOK if look == 1 else LATER_LOOKS / (look * (look - 1))
