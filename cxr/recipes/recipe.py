"""What a recipe is. Every command reads the recipes' settings, so their modules import torch only inside `fit`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from cxr.settings import Section

if TYPE_CHECKING:
    from cxr.training.development_data import Development
    from cxr.training.results import Fit


class RecipeSettings(Section):
    """The docstring and the fields' descriptions become the comments of its `section` in `params.yaml`."""

    section: ClassVar[str]


@dataclass(frozen=True)
class Recipe:
    """Each function is given the recipe's own settings, or None if it has none."""

    fit: Callable[["Development", Any], list["Fit"]]  # the members of its model
    settings: type[RecipeSettings] | None = None
    backbones: Callable[[Any], list[str]] = lambda _: []  # the pretrained weights that it needs
    models: Callable[[Any], list[str]] = lambda _: []  # the model folders whose whole networks it needs
    side: Callable[[Any], int | None] = lambda _: None  # of its backbones' input, if not their usual one
    check: Callable[["Development", Any], object] = lambda *_: None  # raises before any recipe trains
    trains: bool = True  # or else the settings under `train` make no difference to it
