#!/bin/sh
# Makes the work pool and the deployments of the study in CXR_STUDY, then runs them.
set -eu
export PREFECT_API_AUTH_STRING="admin:${PREFECT_PASSWORD:?}"
export MLFLOW_TRACKING_USERNAME=admin MLFLOW_TRACKING_PASSWORD="${MLFLOW_PASSWORD:?}"
export AWS_ENDPOINT_URL="$S3_ADDRESS" AWS_ACCESS_KEY_ID=dvc AWS_SECRET_ACCESS_KEY="${S3_DVC_SECRET:?}"
export DO_NOT_TRACK=1 PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
cd "$(dirname "$0")/.."
python services/buckets.py
# `prefect work-pool create` would have the server ask GitHub for the kinds of pool.
python - <<'PYTHON'
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.workers.process import ProcessWorker

pool = WorkPoolCreate(name="cxr", type="process", base_job_template=ProcessWorker.get_default_base_job_template())
with get_client(sync_client=True) as client:
    client.create_work_pool(pool, overwrite=True)
PYTHON
prefect --no-prompt deploy --all
# Two at once, so that a form is answered during a retraining. Retrainings queue for the study's lock.
exec prefect worker start --pool cxr --type process --limit 2 --with-healthcheck
