"""A model's networks as torch modules."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cxr.formats import STORED_SIDE
from cxr.guard.network import Guard
from cxr.guard.verdict import refusal_codes
from cxr.imaging.suitability import refuses_laterals
from cxr.model import self_check
from cxr.model.engines import Outputs, Weights
from cxr.model.folder import GUARD, ModelSpec, weights_file
from cxr.networks.classifier import Classifier
from cxr.networks.devices import explaining_full_memory
from cxr.networks.preprocessing import Resize, logits_and_features

NO_ROOM = "Free some, or use the CPU: CUDA_VISIBLE_DEVICES= cxr ..."


class Screen(nn.Module):
    """From a model's stored pixels to each one's code of refusal, and a logit of the guard."""

    def __init__(self, network: Guard | None, stored_side: int, refuses_laterals: bool) -> None:
        super().__init__()
        self.network, self.shrink, self._refuses_laterals = network, Resize(stored_side, STORED_SIDE), refuses_laterals

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        usual = self.shrink(pixels.float()).round()
        codes = refusal_codes(self.network, usual, self._refuses_laterals)
        return codes, self.network.logits(usual)[0, :, 0] if self.network else codes.float()


class TorchEngine:
    def __init__(self, members: list[Classifier], screen: Screen, device: torch.device) -> None:
        self.members, self.screen, self.device = members, screen, device

    @classmethod
    def restored(cls, spec: ModelSpec, weights: Mapping[str, Weights], device: torch.device) -> "TorchEngine":
        tensors = {
            file: {name: torch.from_numpy(array) for name, array in own.items()} for file, own in weights.items()
        }
        members = [member.architecture.build(spec.outputs) for member in spec.members]
        for number, network in enumerate(members):
            try:
                network.restored(tensors[weights_file(number)])
            except RuntimeError as error:
                raise self_check.changed("its weights no longer fit its architecture") from error
            with explaining_full_memory(device, NO_ROOM):
                network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        guard = Guard.restored(tensors[GUARD], spec.guard.trims_borders) if spec.guard else None
        return cls(members, Screen(guard, spec.preprocessing.stored_side, refuses_laterals(spec.accepted)), device)

    @torch.no_grad()
    def __call__(self, pixels: NDArray[np.uint8]) -> Outputs:
        batch = torch.tensor(pixels)
        with explaining_full_memory(self.device, NO_ROOM):
            logits, features = logits_and_features(self.members, batch.to(self.device))
        return Outputs(*(own.cpu().numpy() for own in (logits.swapaxes(0, 1), features, *self.screen(batch))))
