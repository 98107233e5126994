"""The monitoring flow: new images beside the champion's reference."""

from pathlib import Path

from cxr.flows.privacy import step
from prefect import flow
from prefect.events import emit_event
from pydantic import SecretStr

from cxr.errors import CxrError
from cxr.intake.preview import preview
from cxr.integrations.registry import Registry
from cxr.promotion.log import DecisionLog
from cxr.promotion.monitoring import Monitored, watch_images
from cxr.reports.monitor import Watch
from cxr.study import Study


@flow(name="cxr-monitor", persist_result=False)
def monitor(study_folder: str, paths: list[SecretStr], labels: SecretStr | None = None) -> Monitored:
    """A path may name a patient, and Prefect records every parameter that is no secret."""
    study = Study(Path(study_folder))

    def watch() -> Monitored:
        with Registry.of(study) as registry:
            if (champion := DecisionLog(registry).champion) is None:
                raise CxrError("The study has no champion to monitor. See what it has: cxr status")
            table = Path(labels.get_secret_value()) if labels else None
            images, left_out = preview(study, [Path(path.get_secret_value()) for path in paths], table)
            return watch_images(registry, champion, images, left_out)

    monitored = step("monitor", watch)
    announce(monitored.watch)
    return monitored


def announce(watch: Watch) -> None:
    """As `cxr.monitor.drift`, `cxr.monitor.steady` or `cxr.monitor.not-checked`."""
    resource = {"prefect.resource.id": f"cxr.model.{watch.model}", "prefect.resource.name": watch.model}
    emit_event(f"cxr.monitor.{watch.result.replace(' ', '-')}", resource, payload=watch.model_dump(mode="json"))
