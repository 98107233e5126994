"""One module for each stage of `dvc.yaml`, with a `run(study)`: files in, files out."""
