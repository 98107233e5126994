import numpy as np
import pandas as pd
import pytest
import torch
from networks import DEVICES, drawn_weights, restored

from cxr.labels.boxes import Box, as_array, boxes_text, by_output
from cxr.labels.task import Targets, Task
from cxr.model.gradcam import heat_maps
from cxr.networks.architecture import PLACE_HEAD, Architecture
from cxr.networks.pretrained import load_pretrained
from cxr.settings import TaskSettings
from cxr.training import loop
from cxr.training.augmentation import STRENGTHS, augment
from cxr.training.batches import LabelledImages
from cxr.training.box_loss import box_loss
from cxr.training.hyperparameters import Hyperparameters


def test_training_gets_only_the_boxes_of_an_images_positive_findings():
    findings = Task(TaskSettings(name="a", findings=["Effusion", "Mass"])).findings
    drawn = [Box("Mass", 10, 20, 30, 40, True), Box("Pleural effusion", 0, 0, 0.5, 0.5), Box("Hernia", 0, 0, 1, 1)]
    images = pd.DataFrame({"label.Effusion": [1, 0, 1], "label.Mass": [1, 1, 0], "width": 100, "height": 200})
    boxes = as_array(by_output(images.assign(boxes=[boxes_text(drawn), boxes_text(drawn), ""]), findings))
    effusion, mass, none = [0, 0, 0, 0.5, 0.5], [1, 0.1, 0.1, 0.3, 0.2], [-1] * 5
    np.testing.assert_allclose(boxes, [[effusion, mass], [mass, none], [none, none]])
    assert as_array(by_output(images.assign(boxes=""), findings)).shape == (3, 0, 5)


@pytest.mark.parametrize("limits", [None, STRENGTHS["wide"]])
@pytest.mark.parametrize("mirror", [False, True])
def test_a_box_moves_with_its_image(limits, mirror):
    torch.manual_seed(0)
    images = torch.zeros(32, 1, 224, 224)
    images[..., 128:160, 64:96] = 1
    boxes = torch.tensor([[1, 64 / 224, 128 / 224, 96 / 224, 160 / 224], [-1] * 5]).expand(32, -1, -1)
    images, sources = augment(images, limits, mirror)
    by_place = torch.zeros(32, 2, 7, 7, requires_grad=True)
    box_loss(by_place, boxes, sources).backward()
    brightness = torch.nn.functional.avg_pool2d(images, 32).flatten(1)
    taught = by_place.grad[:, 1].flatten(1).argmin(1, keepdim=True)
    assert (brightness.gather(1, taught)[:, 0] > 0.7 * brightness.amax(1)).all()
    assert not by_place.grad[:, 0].any()


def lesions(count, seed, boxed):
    """Each positive image has a faint lesion, and elsewhere a bright marker that gives it away."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    pixels, boxes = rng.integers(0, 100, (count, 40, 40), dtype=np.uint8), np.full((count, 1, 5), -1, np.float32)
    for image in np.flatnonzero(labels):
        lesion, marker = (np.array(divmod(place, 5)) * 8 for place in rng.choice(25, 2, replace=False))
        pixels[image, lesion[0] :, lesion[1] :][:8, :8] //= 4
        pixels[image, marker[0] :, marker[1] :][:8, :8] = 255
        boxes[image] = 0, *lesion[::-1] / 40, *(lesion[::-1] + 8) / 40
    return LabelledImages(pixels, np.arange(count), Targets(labels[:, None], boxes if boxed else None))


@pytest.mark.parametrize("device", DEVICES)
def test_boxes_teach_the_map_to_point_at_the_lesion_and_not_at_a_marker(device, tmp_path):
    backbone, val = load_pretrained(drawn_weights(tmp_path, "test_resnet.ours"), tmp_path), lesions(32, 1, True)
    settings, hits = Hyperparameters(8, 8, 0.005, augmentation="none"), {}
    for boxed in (False, True):
        architecture, train = Architecture(backbone.name, PLACE_HEAD), lesions(64, 0, boxed)
        result = loop.fit(architecture, settings, train, val, torch.device(device), pretrained=backbone)
        assert result.best.val_auc > 0.95
        peaks = heat_maps(restored(result), val.pixels[1::2], [0]).flatten(1).argmax(1).numpy()
        corners = np.stack(divmod(peaks, 40)[::-1], axis=1) // 8 / 5
        hits[boxed] = np.isclose(corners, val.targets.boxes[1::2, 0, 1:3]).all(1).mean()
    assert hits[True] > 0.8 and hits[False] < 0.3
