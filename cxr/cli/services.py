"""The long-running commands."""

from typing import Annotated

import typer

from cxr.cli.output import current_study

app = typer.Typer()


@app.command()
def ui(
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    prefect_port: Annotated[int, typer.Option(min=1, max=65535)] = 4200,
) -> None:
    """Serve the MLflow and Prefect UIs on this machine, with the review form, until Ctrl-C."""
    study = current_study()
    from cxr.flows.interfaces import serve_interfaces

    serve_interfaces(study, mlflow_port, prefect_port)
