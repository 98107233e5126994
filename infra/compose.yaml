# A team's services. docs/team.md has the steps. Each runs a script in services/, as `make test-team` does.
name: cxr

# Each service has a tag of its own, because builds that export one tag at once can fail. They share every layer.
x-cxr: &cxr
  build:
    context: ..
    dockerfile: infra/Dockerfile
    args: {FLAVOUR: "${CXR_FLAVOUR:-cpu}", UID: "${CXR_UID:-1000}"}
  init: true
  restart: unless-stopped

x-patience: &patience {interval: 10s, timeout: 10s, retries: 6, start_period: 120s}

services:
  postgres:
    image: postgres:18.6
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run infra/passwords.sh}
      MLFLOW_DATABASE_PASSWORD: ${MLFLOW_DATABASE_PASSWORD:?}
      PREFECT_DATABASE_PASSWORD: ${PREFECT_DATABASE_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql
      - ./services/databases.sh:/docker-entrypoint-initdb.d/databases.sh:ro
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host, 127.0.0.1]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    user: seaweed
    entrypoint: [sh, /s3.sh]
    environment:
      LISTEN: 0.0.0.0
      S3_FOLDER: /data
      S3_DVC_SECRET: ${S3_DVC_SECRET:?}
      S3_MLFLOW_SECRET: ${S3_MLFLOW_SECRET:?}
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data", "./services/s3.sh:/s3.sh:ro"]
    healthcheck:
      <<: *patience
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  mlflow:
    <<: *cxr
    image: cxr-mlflow:${CXR_FLAVOUR:-cpu}
    command: /opt/cxr/infra/services/mlflow.sh
    environment:
      LISTEN: 0.0.0.0
      DATABASE_HOST: postgres
      S3_ADDRESS: http://s3:8333
      S3_MLFLOW_SECRET: ${S3_MLFLOW_SECRET:?}
      MLFLOW_DATABASE_PASSWORD: ${MLFLOW_DATABASE_PASSWORD:?}
      MLFLOW_PASSWORD: ${MLFLOW_PASSWORD:?}
      MLFLOW_SESSION_KEY: ${MLFLOW_SESSION_KEY:?}
      MLFLOW_PUBLIC_HOST: ${MLFLOW_PUBLIC_HOST:-}
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:5000/health')"]

  prefect:
    <<: *cxr
    image: cxr-prefect:${CXR_FLAVOUR:-cpu}
    command: /opt/cxr/infra/services/prefect.sh
    environment:
      LISTEN: 0.0.0.0
      DATABASE_HOST: postgres
      PREFECT_DATABASE_PASSWORD: ${PREFECT_DATABASE_PASSWORD:?}
      PREFECT_PASSWORD: ${PREFECT_PASSWORD:?}
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:4200/api/health')"]

  worker:
    <<: *cxr
    image: cxr-worker:${CXR_FLAVOUR:-cpu}
    command: /opt/cxr/infra/services/worker.sh
    environment:
      CXR_STUDY: /study
      CXR_NAME: ${CXR_NAME:-study}
      # Every worker sees its study at /study, so this keeps its deployments and work pool apart from another's.
      CXR_HOST: ${CXR_NAME:-study}:${CXR_STUDY}
      CXR_CRON: ${CXR_CRON:-0 2 1 * *}
      CXR_TIMEZONE: ${CXR_TIMEZONE:-UTC}
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_PASSWORD: ${PREFECT_PASSWORD:?}
      PREFECT_WORKER_WEBSERVER_HOST: 127.0.0.1
      PREFECT_WORKER_WEBSERVER_PORT: "8090"
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_PASSWORD: ${MLFLOW_PASSWORD:?}
      S3_ADDRESS: http://s3:8333
      S3_DVC_SECRET: ${S3_DVC_SECRET:?}
      S3_MLFLOW_SECRET: ${S3_MLFLOW_SECRET:?}
    volumes:
      - {type: bind, source: "${CXR_STUDY:?name the study's folder in infra/.env}", target: /study}
      - weights:/home/cxr/.cache
    shm_size: 2gb
    depends_on:
      mlflow: {condition: service_healthy}
      prefect: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8090/health')"]

  # With --profile dask, and train.scheduler: tcp://dask-scheduler:8786. Dask has no password, so it has no port.
  dask-scheduler:
    <<: *cxr
    image: cxr-dask-scheduler:${CXR_FLAVOUR:-cpu}
    profiles: [dask]
    command: dask scheduler --host dask-scheduler --port 8786 --no-dashboard
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import socket; socket.create_connection(('dask-scheduler', 8786))"]

  dask-worker:
    <<: *cxr
    image: cxr-dask-worker:${CXR_FLAVOUR:-cpu}
    profiles: [dask]
    # By default a worker with one thread gets one core's share of the memory, and pauses near it.
    command: >-
      dask worker tcp://dask-scheduler:8786 --nthreads 1 --memory-limit 0 --no-nanny --no-dashboard
      --worker-port 8788 --resources GPU=1
    depends_on:
      dask-scheduler: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import socket; socket.create_connection((socket.gethostname(), 8788))"]

volumes:
  postgres:
  s3:
  weights:
