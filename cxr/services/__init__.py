"""The only code that imports MLflow, DVC, Great Expectations or Dask, or runs git."""
