"""The file that MLflow runs to load a registered model. It is stored as source, so nothing is pickled."""

import threading
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

_ONE_AT_A_TIME = threading.Lock()  # a server answers on threads, and scoring sets flags of the whole process


class RadiographClassifier(PythonModel):
    def load_context(self, context: Any) -> None:
        from cxr.inference.predictor import Model
        from cxr.training.devices import choose_device

        self.model = Model(Path(context.artifacts["model"]), choose_device((context.model_config or {}).get("device")))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        with _ONE_AT_A_TIME:
            return self.model.answer(model_input["image"])


set_model(RadiographClassifier())
