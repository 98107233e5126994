"""The Prefect flows. Import one only inside `server.prefect_api`: Prefect reads its settings at import."""
