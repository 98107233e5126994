"""The file that MLflow runs to load a registered model. Each version keeps a copy, so it uses only public names."""

import threading
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel

import cxr

_ONE_AT_A_TIME = threading.Lock()  # a server answers on threads, and scoring sets flags of the whole process


class RadiographClassifier(PythonModel):
    def load_context(self, context: Any) -> None:
        self.model = cxr.load_model(Path(context.artifacts["model"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        with _ONE_AT_A_TIME:
            return self.model.answer(model_input["image"])


set_model(RadiographClassifier())
