import numpy as np
import onnxruntime
import pytest
import torch
from laterals import draw_lateral
from networks import chests
from refusal import FRAMINGS, frontals, laterals, noise, reframed

from cxr.imaging.lateral import laterality, looks_lateral
from cxr.imaging.reader import to_square

FRONTALS = chests(range(20))
LATERALS = np.array([to_square(draw_lateral(seed) / 255, 224) for seed in range(20)])


def test_laterals_are_told_from_frontals():
    assert looks_lateral(LATERALS).all()
    assert not looks_lateral(FRONTALS).any()
    assert looks_lateral(FRONTALS[:0]).shape == (0,)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_framing_changes_little(framing):
    assert looks_lateral(reframed(LATERALS, framing)).mean() >= 0.9
    assert not looks_lateral(reframed(FRONTALS, framing)).any()


def test_a_tilted_frontal_keeps_its_axis():
    assert laterality(reframed(FRONTALS, "tilted up to 15°")).max() < laterality(FRONTALS).max() + 0.1


def test_a_frontal_with_a_white_lung_is_no_lateral():
    ill = FRONTALS.copy()
    ill[:, 40:190, 112:200] = np.maximum(ill[:, 40:190, 112:200], 170)
    assert not looks_lateral(ill).any()


@pytest.mark.filterwarnings("error")
def test_other_pictures_are_not_called_lateral():
    blank = np.zeros((1, 224, 224), np.uint8)
    for pictures in (blank, blank + 255, noise(40)[:20], 255 - FRONTALS, np.rot90(FRONTALS, 1, (1, 2))):
        assert not looks_lateral(pictures).any()


def test_an_exported_graph_holds_the_same_rule():
    class Rule(torch.nn.Module):
        def forward(self, pixels):
            return looks_lateral(pixels, torch), laterality(pixels, torch)

    pixels = np.concatenate([LATERALS[:3], FRONTALS[:3], reframed(LATERALS[:3], "black bands")])
    shapes = ({0: torch.export.Dim("images")},)
    program = torch.onnx.export(Rule().eval(), (torch.from_numpy(pixels[:2]),), dynamic_shapes=shapes, dynamo=True)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), providers=["CPUExecutionProvider"])
    for batch in (pixels, pixels[:1]):
        called, margins = session.run(None, {"pixels": batch})
        assert list(called) == list(looks_lateral(batch))
        assert margins == pytest.approx(laterality(batch), abs=1e-4)


def test_real_laterals_are_caught_and_no_real_frontal(real_data):
    assert laterality(laterals(real_data)).min() > 0.05
    for pixels in frontals(real_data).values():
        assert not any(looks_lateral(batch).any() for batch in np.array_split(pixels, 50))
