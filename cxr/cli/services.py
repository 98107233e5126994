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
    """Serve the MLflow and Prefect UIs on this machine, with a password and the review form, until Ctrl-C."""
    study = current_study()
    from cxr.flows.ui import serve_interfaces

    serve_interfaces(study, mlflow_port, prefect_port)


@app.command(epilog="Example, at 02:00 on the first of each month: cxr schedule --cron '0 2 1 * *'")
def schedule(
    cron: Annotated[str, typer.Option(metavar="EXPR", help="Minute, hour, day, month and weekday.")],
    timezone: Annotated[str | None, typer.Option(metavar="ZONE", help="By default this machine's.")] = None,
    prefect_port: Annotated[int, typer.Option(min=1, max=65535)] = 4200,
) -> None:
    """Retrain on a schedule from the inbox, and serve the review and monitor forms, until Ctrl-C."""
    from zoneinfo import available_timezones

    from tzlocal import get_localzone_name

    if timezone and timezone not in available_timezones():
        raise typer.BadParameter("must be a name such as Europe/Paris or UTC", param_hint="--timezone")
    study = current_study()
    from cxr.flows.schedule import serve_schedule

    serve_schedule(study, cron, timezone or get_localzone_name() or "UTC", prefect_port)
