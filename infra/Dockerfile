# From the checkout's root: docker build --file infra/Dockerfile --build-arg FLAVOUR=cuda .
ARG FLAVOUR=cpu

FROM python:3.11.9-slim-bookworm AS base
RUN apt-get update && apt-get install --yes --no-install-recommends git openssh-client && rm -rf /var/lib/apt/lists/*
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/opt/cxr/constraints.txt PYTHONUNBUFFERED=1
COPY constraints.txt /opt/cxr/

FROM base AS cpu
RUN pip install --index-url https://download.pytorch.org/whl/cpu --no-deps torch torchvision

# PyPI's build brings its own CUDA libraries. The host needs only NVIDIA's driver and container toolkit.
FROM base AS cuda
RUN pip install torch torchvision

FROM ${FLAVOUR}
COPY pyproject.toml README.md LICENSE /opt/cxr/
COPY cxr /opt/cxr/cxr
COPY flows /opt/cxr/flows
RUN pip install "/opt/cxr[team,dask]"
COPY infra/services /opt/cxr/infra/services
COPY infra/prefect.yaml /opt/cxr/infra/
# The owner of the study on the host.
ARG UID=1000
# Without --no-log-init, a large id from a directory service fills the disk with /var/log/lastlog.
RUN useradd --no-log-init --create-home --uid "$UID" cxr && install --directory --owner cxr /home/cxr/.cache
USER cxr
WORKDIR /home/cxr
