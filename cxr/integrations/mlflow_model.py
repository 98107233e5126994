"""The file that MLflow runs to load a registered model. It is stored as source, so nothing is pickled."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel


class RadiographClassifier(PythonModel):
    def load_context(self, context: Any) -> None:
        from cxr.inference.predictor import Model

        self.model = Model(Path(context.artifacts["model"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        # Contents only: a server must not open a path that a request names.
        return self.model.predict([bytes(content) for content in model_input["image"]]).drop(columns="path")


set_model(RadiographClassifier())
