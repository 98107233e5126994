"""A model as one ONNX graph, from stored pixels to the calibrated probability, with a description beside it."""

from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from cxr.errors import CxrError
from cxr.files import file_digest, replacing, write_json
from cxr.guard.refusals import REFUSALS
from cxr.imaging.phantoms import draw_phantom
from cxr.imaging.reader import to_square
from cxr.model.engines.graph_export import Scorer, as_onnx
from cxr.model.predictor import Model

TOLERANCE = 1e-3
STEPS = [
    "Send on only frontal chest radiographs: the graph cannot see DICOM tags.",
    "Decode to one grey channel, upright and with bone bright, as cxr's reader of the stated version does.",
    "Stretch to float32, the darkest pixel to 0 and the brightest to 1.",
    "Resize to the input's side, ignoring the aspect ratio, with Pillow's BILINEAR filter.",
    "Multiply by 255 and round to uint8.",
]


class _Graph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        side = model.spec.preprocessing.stored_side
        self.members = nn.ModuleList(Scorer(network, side) for network in model.networks.members)
        self.screen, self._spec = model.networks.screen, model.spec
        points = model.spec.findings
        self._outputs = [point.output for point in points]
        lines = [[getattr(point.calibration, part) for point in points] for part in ("slope", "intercept")]
        self.slopes, self.intercepts = (nn.Buffer(torch.tensor(values)) for values in lines)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits = [member(pixels)[0] for member in self.members]
        unguarded = (self.slopes * torch.stack(logits).mean(0)[:, self._outputs] + self.intercepts).sigmoid()
        refusal = self.screen(pixels)[0]
        # Not NaN, which is below every threshold and so would read as a negative.
        probability = torch.where(refusal[:, None] == 0, unguarded, 1.0)
        return probability if self._spec.has_several else probability[:, 0], refusal, unguarded


def export_onnx(model: Model, path: Path) -> Path:
    """Writes nothing unless ONNX Runtime gives the model's own answers. Returns the description's path."""
    spec, side = model.spec, model.spec.preprocessing.stored_side
    examples = _examples(model)
    with replacing(path) as draft:
        graph = as_onnx(
            _Graph(model),
            torch.from_numpy(examples[:2]),
            output_names=["probability", "refusal", "unguarded"],
            dynamic_shapes=({0: torch.export.Dim("images")},),
        )
        _require_agreement(model, graph.SerializeToString(), examples)
        graph.graph.output.pop()  # only for that check, since a guard may refuse every example
        draft.write_bytes(graph.SerializeToString())
    pixels = {"input": "pixels", "type": "uint8", "shape": ["images", side, side]}
    points = [{"finding": at.finding, "classes": at.classes, "threshold": at.threshold} for at in spec.findings]
    about = {
        "task": spec.task,
        "version": model.version,
        "architecture": spec.architecture,
        "synthetic": spec.synthetic,
        "weights_sha256": spec.weights_sha256,
        "onnx_sha256": file_digest(path),
        "preprocessing": {"reader": spec.preprocessing.reader, **pixels, "steps": STEPS},
        **({"findings": points, "set_aside": spec.set_aside} if spec.has_several else points[0]),
        "call": "If refusal is not 0, the image has no score: refer it to a reader. "
        "Its probability is then 1, so that it never reads as a negative. "
        "Otherwise it is the second class when probability is at least the threshold."
        + " Probability has a column for each of the findings, in their order."
        * spec.has_several,
        "refusals": dict(enumerate(REFUSALS[1:], start=1)),
    }
    description = path.with_name(f"{path.name}.json")
    write_json(description, about)
    return description


def _examples(model: Model) -> np.ndarray:
    side = model.spec.preprocessing.stored_side
    chest = to_square(draw_phantom(1, 0, diseased=True) / 255, side)
    healthy = to_square(draw_phantom(2, 0, diseased=False) / 255, side)
    return np.stack([chest, 255 - chest, chest.T, chest[:, ::-1], healthy])


def _require_agreement(model: Model, graph: bytes, examples: np.ndarray) -> None:
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    _, refusal, probability = session.run(None, {"pixels": examples})
    own = model.networks(examples)
    scores = model.calibrated(own.logits, own.refusals)
    refuses_alike = [REFUSALS[code] for code in refusal] == list(scores[0]["refusal"])
    if not (refuses_alike and np.allclose(probability.T, [own["probability"] for own in scores], 0, TOLERANCE)):
        raise CxrError(
            f"The ONNX graph of {model.spec.architecture} does not give the model's answers, so it was not written. "
            "Serve the model instead: cxr serve"
        )
