#!/bin/sh
# MLflow with passwords. It alone reaches its bucket: clients send artifacts through it.
set -eu
umask 077
database="postgresql+psycopg2://mlflow:${MLFLOW_DATABASE_PASSWORD:?}@$DATABASE_HOST:5432"
MLFLOW_AUTH_CONFIG_PATH=$(mktemp)
cat > "$MLFLOW_AUTH_CONFIG_PATH" <<INI
[mlflow]
default_permission = READ
database_uri = $database/mlflow_auth
admin_username = admin
authorization_function = mlflow.server.auth:authenticate_request_basic_auth
auth_cache_ttl_seconds = 60
INI
export MLFLOW_AUTH_CONFIG_PATH MLFLOW_BACKEND_STORE_URI="$database/mlflow"
export MLFLOW_AUTH_ADMIN_PASSWORD="${MLFLOW_PASSWORD:?}" MLFLOW_FLASK_SERVER_SECRET_KEY="${MLFLOW_SESSION_KEY:?}"
export MLFLOW_S3_ENDPOINT_URL="$S3_ADDRESS" AWS_ACCESS_KEY_ID=mlflow AWS_SECRET_ACCESS_KEY="${S3_MLFLOW_SECRET:?}"
export MLFLOW_SERVER_ALLOWED_HOSTS="mlflow:5000,localhost:*,127.0.0.1:*${MLFLOW_PUBLIC_HOST:+,$MLFLOW_PUBLIC_HOST}"
# Behind the proxy the UI's own requests name that origin, and MLflow refuses a POST from one it does not know.
export MLFLOW_SERVER_CORS_ALLOWED_ORIGINS="${MLFLOW_PUBLIC_HOST:+https://$MLFLOW_PUBLIC_HOST}"
export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI="" DO_NOT_TRACK=1
exec mlflow server --app-name basic-auth --artifacts-destination s3://mlflow --host "$LISTEN" --port 5000 --workers 1
