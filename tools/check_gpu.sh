#!/usr/bin/env bash
# Test and time the GPU back end, with no network. Run `make wheels` first, on any machine, and copy dist/ here.
# This needs a Python with CuPy, NumPy 2.3 or later, protobuf, pluggy, tqdm and pytest.
# PyTorch and JAX are timed if it has them.
set -euo pipefail
cd "$(dirname "$0")/.."
PYTHONPATH=$(mktemp -d)
export PYTHONPATH
trap 'rm -rf "$PYTHONPATH"' EXIT
for package in core control layers subscribe gpu; do
    python3 -m zipfile -e dist/netbuilder_"$package"-*.whl "$PYTHONPATH"
done
python3 -c 'from netbuilder import gpu; exit(gpu.missing() or print(gpu.device_name()))'
failed=0
python3 -m pytest -q -o addopts=--import-mode=importlib -m device \
    tests/gpu tests/jit/test_{like_numpy,guarantees}.py tests/core/test_operator_properties.py || failed=1
python3 -m benchmarks --gpu mlp ranking elementwise || failed=1
exit $failed
