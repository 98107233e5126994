"""A timm network without its classifier."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import timm
import torch
from timm.models import PretrainedCfg, get_pretrained_cfg
from timm.optim import param_groups_layer_decay  # type: ignore[attr-defined]
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cxr.errors import CxrError
from cxr.formats import STORED_SIDE
from cxr.networks.backbones import Backbone

STOCHASTIC_DEPTH, DROPPED_BLOCKS = {"convnext", "vision_transformer", "swin_transformer"}, 0.1
TUNED_BY = "+"  # in a name, before the cxr model that its weights come from
# A standardised radiograph is given a photograph's usual brightness and contrast, and then the weights' own scaling.
PHOTO_MEAN, PHOTO_DEVIATION = 0.45, 0.225


def description_of(name: str) -> PretrainedCfg:
    """timm's entry for `architecture.tag`. An unknown tag, as of the user's own weights, gets the default one's."""
    name = name.partition(TUNED_BY)[0]
    architecture = name.partition(".")[0]
    known = timm.list_pretrained(f"{architecture}.*") if timm.is_model(architecture) else []
    description = get_pretrained_cfg(name if name in known else architecture)
    if description is None:
        close = difflib.get_close_matches(architecture.lower(), timm.list_models(), n=3)
        hint = f" Close to it: {', '.join(close)}." if close else ""
        raise CxrError(
            f"timm has no architecture {architecture!r}.{hint} "
            "Give a backbone as its timm name, or as a file ARCHITECTURE.ANYTHING.safetensors."
        )
    return description


def _for_colour(weights: Mapping[str, Tensor], description: PretrainedCfg) -> dict[str, Tensor]:
    """A first layer that was trained on grey images gives the same for the mean of the network's channels."""
    first, channels = description.first_conv or (), description.input_size[0]
    names = {f"{layer}.weight" for layer in ([first] if isinstance(first, str) else first)}
    return {
        name: tensor.repeat(1, channels, 1, 1) / channels if name in names and tensor.shape[1] == 1 else tensor
        for name, tensor in weights.items()
    }


class _Uninitialised(TorchFunctionMode):
    """Skips the random draws of a network whose every weight is about to be loaded. VGG's take seconds."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_", "erfinv_"):
            # A tensor's own method may be in a loop that draws until the values are in range.
            return args[0].zero_() if args else kwargs["tensor"]
        return function(*args, **(kwargs or {}))


class TimmBackbone(Backbone):
    """Without `pretrained` it awaits `load_state_dict`."""

    gain: Tensor
    offset: Tensor

    def __init__(self, name: str, pretrained: Mapping[str, Tensor] | None = None, side: int | None = None) -> None:
        super().__init__()
        self.name = name
        description = description_of(name)
        self.expect_input(description.mean, description.std)
        architecture = re.split(r"[.+]", name)[0]
        module = timm.model_entrypoint(architecture).__module__.rpartition(".")[2]
        self.family = "dinov2" if "dinov2" in architecture else module
        options: dict[str, Any] = {"drop_path_rate": DROPPED_BLOCKS} if module in STOCHASTIC_DEPTH else {}
        with _Uninitialised():
            self.network = timm.create_model(architecture, pretrained_cfg=description, num_classes=0, **options)
        if pretrained is not None:
            self.network.load_state_dict(_for_colour(pretrained, description), strict=False, assign=True)

        self.input_side = description.input_size[-1]
        self.resize(side)
        self.float().eval()
        self.width = self._drop_unused_parts()
        if pretrained is not None and (missing := self.network.state_dict().keys() - pretrained.keys()):
            raise KeyError(f"it lacks {len(missing)} of the network's tensors, such as {min(missing)}")

    def forward(self, images: Tensor) -> Tensor:
        coloured = (images * self.gain + self.offset).contiguous(memory_format=torch.channels_last)
        features: Tensor = self.network.forward_features(coloured)
        if features.ndim == 3:
            patches = features[:, getattr(self.network, "num_prefix_tokens", 0) :]
            side = round(patches.shape[1] ** 0.5)
            return torch.unflatten(patches, 1, (side, side)).permute(0, 3, 1, 2)
        return features.permute(0, 3, 1, 2) if getattr(self.network, "output_fmt", "") == "NHWC" else features

    def expect_input(self, means: Sequence[float], deviations: Sequence[float]) -> None:
        """By which each channel of an image from 0 to 1 was scaled when the weights were trained."""
        mean, deviation = (torch.tensor(values).view(1, -1, 1, 1) for values in (means, deviations))
        self.register_buffer("gain", PHOTO_DEVIATION / deviation)
        self.register_buffer("offset", (PHOTO_MEAN - mean) / deviation)

    def resize(self, side: int | None) -> None:
        """Without `side`, to that of the weights, or to the stored pixels' if it is smaller."""
        description, set_size = description_of(self.name), getattr(self.network, "set_input_size", None)
        self.chosen_side, wanted = side, side or min(description.input_size[-1], STORED_SIDE)
        if set_size or not description.fixed_input_size:
            if set_size and wanted != self.input_side:
                set_size(img_size=(wanted, wanted))
            self.input_side = wanted
        elif side not in (None, self.input_side):
            raise CxrError(f"{self.name} takes only images of {self.input_side} pixels. Unset finetune.input_size.")

    def layer_groups(self, weight_decay: float, layer_decay: float) -> list[dict[str, Any]] | None:
        if layer_decay == 1:
            return None
        exempt: set[str] = getattr(self.network, "no_weight_decay", set)()
        return list(param_groups_layer_decay(self.network, weight_decay, exempt, layer_decay=layer_decay))

    @torch.no_grad()
    def _drop_unused_parts(self) -> int:
        """What follows the features, such as VGG's 4,096-wide layers, is found by a run. Returns their width."""
        used = set()
        parts = dict(self.network.named_children())
        hooks = [
            layer.register_forward_pre_hook(lambda *_, name=name: used.add(name))
            for name, part in parts.items()
            for layer in part.modules()
        ]
        width = self(torch.zeros(1, 1, self.input_side, self.input_side)).shape[1]
        for hook in hooks:
            hook.remove()
        for name in parts.keys() - used:
            if next(parts[name].parameters(), None) is not None:
                delattr(self.network, name)
        return int(width)
