"""How each architecture is trained unless `train.*` says otherwise. Neither paper gives settings: these are ours."""

from dataclasses import dataclass, replace

from cxr.config import RecipeName, TrainSettings


@dataclass(frozen=True)
class Recipe:
    architecture: str
    epochs: int
    batch_size: int
    lr: float
    patience: int
    weight_decay: float = 0.01
    seed: int = 0
    precision: str = "auto"
    augmentation: str = "strong"
    mirror: bool = False


RECIPES: dict[RecipeName, Recipe] = {
    "pneumonia-cnn": Recipe("pneumonia-cnn", epochs=12, batch_size=32, lr=1e-3, patience=6),
    "covid-cnn": Recipe("covid-cnn", epochs=20, batch_size=16, lr=5e-4, patience=10),
}


def resolve(name: RecipeName, settings: TrainSettings) -> Recipe:
    return replace(RECIPES[name], **settings.model_dump(exclude={"recipes", "device"}, exclude_none=True))
