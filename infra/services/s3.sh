#!/bin/sh
# SeaweedFS. Only its S3 port asks for a key, so its other parts listen on loopback alone.
set -eu
umask 077
mkdir -p "$S3_FOLDER"
identities=$(mktemp)
cat > "$identities" <<JSON
{"identities": [
  {"name": "dvc", "credentials": [{"accessKey": "dvc", "secretKey": "${S3_DVC_SECRET:?}"}],
   "actions": ["Admin:dvc", "Read:dvc", "Write:dvc", "List:dvc"]},
  {"name": "mlflow", "credentials": [{"accessKey": "mlflow", "secretKey": "${S3_MLFLOW_SECRET:?}"}],
   "actions": ["Admin:mlflow", "Read:mlflow", "Write:mlflow", "List:mlflow"]}
]}
JSON
exec weed server -dir "$S3_FOLDER" -ip 127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB 1024 -volume.max 0 \
  -volume.preStopSeconds 1 -s3 -s3.config "$identities" -s3.ip.bind "$LISTEN" -s3.port 8333 -s3.port.iceberg 0
