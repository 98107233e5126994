#!/bin/sh
# Writes infra/.env with new passwords. They are hexadecimal, since some become part of an address.
set -euC
umask 077
for name in POSTGRES_PASSWORD MLFLOW_DATABASE_PASSWORD PREFECT_DATABASE_PASSWORD S3_DVC_SECRET S3_MLFLOW_SECRET \
  MLFLOW_PASSWORD MLFLOW_SESSION_KEY PREFECT_PASSWORD; do
  echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
done > "${1:-$(dirname "$0")/.env}"
