# Add with --file, and set CXR_FLAVOUR=cuda in .env. For more GPUs, copy dask-worker with another device id.
x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, device_ids: ["0"], capabilities: [gpu]}

services:
  worker: *gpu
  dask-worker: *gpu
