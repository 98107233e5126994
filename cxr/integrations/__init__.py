"""The only code that imports MLflow, DVC or Great Expectations, and the only code that runs git."""
