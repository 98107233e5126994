import numpy as np
import pandas as pd

from cxr.evaluation.localisation import average_positions, hit_rates, is_hit, peak_of
from cxr.labels.boxes import Box

LEFT, RIGHT = Box("", 0.1, 0.6, 0.3, 0.8), Box("", 0.7, 0.6, 0.9, 0.8)


def test_a_peak_is_across_then_down_and_an_empty_map_misses():
    heat = np.zeros((10, 10))
    assert not is_hit(peak_of(heat), [Box("", 0, 0, 1, 1)])
    heat[7, 2] = 1
    assert (peak_of(heat), is_hit(peak_of(heat), [RIGHT, LEFT]), is_hit(peak_of(heat), [RIGHT])) == (
        (0.25, 0.75),
        True,
        False,
    )


def test_the_average_position_lies_in_a_lung_and_owes_nothing_to_the_patients_own_boxes():
    boxed = pd.DataFrame({"group": [*"abc", *"ddddd"], "boxes": 3 * [[LEFT]] + 5 * [[RIGHT]]})
    cases = boxed.assign(peak=[(0.2, 0.7)] * 8, average_position=average_positions(boxed, boxed["group"]))
    assert [is_hit(point, [RIGHT]) for point in cases["average_position"]] == 3 * [True] + 5 * [False]
    rates = hit_rates(cases)
    assert (rates.images, rates.patients, rates.model.value, rates.average_position.value) == (8, 4, 3 / 8, 0)
