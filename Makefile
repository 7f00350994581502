PYTHON ?= python3
BIN := .venv/bin
PACKAGES := $(wildcard packages/*)
# In a container, `make lab LAB_FLAGS=--ip=0.0.0.0` lets a published port reach JupyterLab.
LAB_FLAGS ?= --ip=127.0.0.1

.PHONY: lab demo test lowest benchmark wheels notebooks reference proto constraints

lab: .venv/lab
	$(BIN)/jupyter lab --allow-root $(LAB_FLAGS) --ServerApp.root_dir=. notebooks/01-tour.ipynb

demo: .venv/examples
	$(BIN)/python notebooks/run.py notebooks/01-tour.ipynb

test: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# import-linter reads a package from one directory, so it gets a merged copy.
	@rm -rf .venv/merged && mkdir .venv/merged && cp -R $(PACKAGES:=/src/netbuilder) .venv/merged
	PYTHONPATH=.venv/merged $(BIN)/lint-imports --no-cache
	$(BIN)/python -m compileall -q packages
	$(BIN)/pytest -q -n auto --maxprocesses 8

# The tests, on the oldest version of each library that the packages accept. `make lowest TESTS=tests/onnx` runs fewer.
lowest: .venv/test
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv/lowest
	grep -ohE '[a-z0-9-]+(\[[a-z]+\])?>=[0-9.]+' $(PACKAGES:=/pyproject.toml) | grep -v cuda | sed 's/\[.*\]//; s/>=/==/' \
		> .venv/lowest/constraints.txt
	$(BIN)/uv pip install -q --python .venv/lowest -c .venv/lowest/constraints.txt $(addprefix -e ,$(PACKAGES)) --group test
	.venv/lowest/bin/pytest -q -n auto --maxprocesses 8 --ignore tests/test_install.py $(TESTS)

benchmark: .venv/benchmark
	$(BIN)/python -m benchmarks

wheels: .venv/pip
	rm -rf dist && $(BIN)/python -m pip wheel -q --no-deps -w dist $(addprefix ./,$(PACKAGES))

notebooks: .venv/examples
	$(BIN)/python notebooks/run.py --save notebooks/*.ipynb

reference: .venv/examples
	$(BIN)/python tools/operator_reference.py
	$(BIN)/python tools/api_reference.py

# Pins each library of the lab, examples and test groups, for all platforms and for Python 3.11 and later. Existing pins
# stay unless UPGRADE is `--upgrade` or `--upgrade-package NAME`.
constraints: .venv/uv
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-annotate --output-file constraints.txt $(UPGRADE) \
		--custom-compile-command 'make constraints' --group build --group lab --group test $(PACKAGES:=/pyproject.toml) \
		$(addprefix --no-emit-package netbuilder-,$(notdir $(PACKAGES)))

# This generator writes code that protobuf 5.29 and later can load, but needs that very protobuf itself.
proto:
	$(PYTHON) -m venv .venv/protoc
	.venv/protoc/bin/pip install -q grpcio-tools==1.71.0
	cd packages/core/src && ../../../.venv/protoc/bin/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. \
		netbuilder/proto/netbuilder.proto

.venv/pip:
	@$(PYTHON) -c 'import sys; sys.exit("netbuilder needs Python 3.11 or later: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt 'pip>=25.3'
	@touch $@

# One file for each dependency group of pyproject.toml marks it as installed.
DECLARED := .venv/pip constraints.txt pyproject.toml $(PACKAGES:=/pyproject.toml)
GROUP = -q -c constraints.txt --build-constraint constraints.txt $(addprefix -e ,$(PACKAGES)) --group $(@F)

.venv/lab .venv/examples .venv/benchmark: $(DECLARED)
	$(BIN)/python -m pip install $(GROUP)
	@touch $@

.venv/uv: .venv/pip constraints.txt
	$(BIN)/python -m pip install -q -c constraints.txt uv
	@touch $@

# The tests install with uv too, and find their downloads in its cache.
.venv/test: .venv/uv $(DECLARED)
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode $(GROUP)
	@touch $@
