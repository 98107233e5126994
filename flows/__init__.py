"""The Prefect flows. Import one only inside `server.prefect_api`: Prefect reads its settings at import."""

from cxr.process.progress import show_progress

show_progress()  # a deployment's run does not start through the command line
