#!/usr/bin/env bash
# Checks and times the CUDA path: benchmarks/gpu.sh SCRATCH_FOLDER KERMANY_FOLDER
# It needs cxr with its extras `dev` and `benchmarks`. With several GPUs, the last two runs spread over them.
set -euo pipefail
scratch=$(realpath -m "${1:?name a scratch folder}")
kermany=$(realpath "${2:?name the folder of the Kermany images}")
cd "$(dirname "$0")/.."
python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "PyTorch sees no CUDA device.")'
python -m pytest -k cuda tests/unit
python benchmarks/training_speed.py "$scratch"
echo "The aim on an H100: three times as fast as MONAI"
python benchmarks/finetune_speed.py "$scratch" "$kermany/train" PNEUMONIA 0.99
echo "The aim on an H100: 30 s"
python benchmarks/sweep_speed.py "$scratch"

rm -rf "$scratch/kermany"
cxr init "$scratch/kermany" --preset pneumonia
cd "$scratch/kermany"
cxr data add "$kermany"
cxr weights
echo "The aim on an H100: 60 s"
time cxr run
time cxr run --until train -S split.folds=5
time cxr run --until train -S split.folds=1 -S 'train.recipes=[sweep]'
