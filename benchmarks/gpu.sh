#!/usr/bin/env bash
# Checks and times the CUDA path: benchmarks/gpu.sh SCRATCH_FOLDER
set -euo pipefail
scratch=$(realpath -m "${1:?name a scratch folder}")
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"
python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "PyTorch sees no CUDA device.")'
python -m pytest -k cuda tests/unit
python benchmarks/training_speed.py "$scratch"
python benchmarks/sweep_speed.py "$scratch"
