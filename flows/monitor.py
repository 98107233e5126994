"""The monitoring flow: new images beside the champion's reference."""

from pathlib import Path

from cxr.flows.names import name_of_run
from cxr.flows.notices import announce_watch, report_crash, reporting_failure
from cxr.flows.privacy import step
from prefect import flow
from pydantic import SecretStr

from cxr.cohort.records import Records
from cxr.errors import CxrError
from cxr.intake.preview import preview
from cxr.monitoring.batch import Monitored, watch_images
from cxr.promotion.decision_log import DecisionLog
from cxr.services.mlflow.registry import Registry
from cxr.study import Study


@flow(name="cxr-monitor", flow_run_name=name_of_run, persist_result=False, log_prints=False, on_crashed=[report_crash])
def monitor(study_folder: str, paths: list[SecretStr] | None = None, labels: SecretStr | None = None) -> Monitored:
    """Compare images with the champion's reference.

    Args:
        study_folder: The study. Leave it as it is.
        paths: Files and folders; by default the inbox. Prefect keeps what is typed here, so name no patient.
        labels: A label table, if class folders do not give the labels.
    """
    study = Study(Path(study_folder))

    def watch() -> Monitored:
        with Registry.of(study) as registry:
            if (champion := DecisionLog(registry).champion) is None:
                raise CxrError("The study has no champion to monitor. See what it has: cxr status")
            table = study.root / labels.get_secret_value() if labels else None
            sources = [study.root / path.get_secret_value() for path in paths or []]
            sources = sources or [study.inbox or study.root / "inbox"]
            images, left_out, *_ = preview(study.settings, sources, table, Records.read(study.raw).issuers)
            return watch_images(study, registry, champion, images, study.settings.train.device, left_out)

    with reporting_failure(study, "monitoring"):
        monitored = step("monitor", watch, state=lambda own: own.watch.result.title().replace(" ", ""))
    announce_watch(study, monitored.watch)
    return monitored
