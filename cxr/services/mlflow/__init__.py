"""MLflow: its runs, its registry and its servers."""
