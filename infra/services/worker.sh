#!/bin/sh
# The Prefect worker of the study in CXR_STUDY.
set -eu
export PREFECT_API_AUTH_STRING="admin:${PREFECT_PASSWORD:?}"
export MLFLOW_TRACKING_USERNAME=admin MLFLOW_TRACKING_PASSWORD="${MLFLOW_PASSWORD:?}"
export AWS_ENDPOINT_URL="$S3_ADDRESS" AWS_ACCESS_KEY_ID=dvc AWS_SECRET_ACCESS_KEY="${S3_DVC_SECRET:?}"
export DO_NOT_TRACK=1 PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
cd "$(dirname "$0")/.."
python services/buckets.py
exec python services/worker.py
