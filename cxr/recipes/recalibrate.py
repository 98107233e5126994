"""An existing model's networks as they are, so that only the calibration and the thresholds are new."""

from typing import TYPE_CHECKING

from pydantic import Field

from cxr.errors import CxrError
from cxr.recipes.recipe import Recipe, RecipeSettings
from cxr.settings import Text

if TYPE_CHECKING:
    from cxr.training.development_data import Development
    from cxr.training.results import Fit


class RecalibrateSettings(RecipeSettings):
    """The recalibrate recipe keeps a model's networks, and sets its thresholds on this study's patients."""

    section = "recalibrate"
    model: Text | None = Field(None, description="a model folder, which `cxr recalibrate` writes here")


def fit(data: "Development", own: RecalibrateSettings) -> list["Fit"]:
    return [data.validate(network) for network in data.networks[str(own.model)]]


def check(_: "Development", own: RecalibrateSettings) -> None:
    if own.model is None:
        raise CxrError("The recipe recalibrate needs a model. Name one: cxr recalibrate MODEL")


RECIPE = Recipe(
    fit, RecalibrateSettings, models=lambda own: [own.model] if own.model else [], check=check, trains=False
)
