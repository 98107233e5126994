#!/bin/sh
# Run once by PostgreSQL's first start: a database for each service, and an owner who reaches only its own.
set -eu
psql -v ON_ERROR_STOP=1 --quiet --username postgres --dbname postgres <<'SQL'
\getenv mlflow MLFLOW_DATABASE_PASSWORD
\getenv prefect PREFECT_DATABASE_PASSWORD
CREATE ROLE mlflow LOGIN PASSWORD :'mlflow';
CREATE ROLE prefect LOGIN PASSWORD :'prefect';
CREATE DATABASE mlflow OWNER mlflow;
CREATE DATABASE mlflow_auth OWNER mlflow;
CREATE DATABASE prefect OWNER prefect;
REVOKE CONNECT ON DATABASE mlflow, mlflow_auth, prefect FROM PUBLIC;
SQL
