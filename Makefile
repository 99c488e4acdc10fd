PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: run test lint format

run: $(READY)  ## Fuzz TVM's reduction-epilogue fusion. Findings are the expected result.
	$(BIN)/fusionverify fuzz tvm.fuse_reduction_epilogue --time 30s --exit-zero

test: $(READY)
	$(BIN)/pytest -q -n 2 --dist worksteal

# mypy and import-linter cannot follow the mapping of strategies/, so they read a copy in the installed shape.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/shape && mkdir -p build/shape
	cp -R fusionverify pyproject.toml build/shape/ && cp -R strategies build/shape/fusionverify/
	cd build/shape && $(abspath $(BIN))/mypy --cache-dir ../mypy -p fusionverify
	cd build/shape && $(abspath $(BIN))/lint-imports --no-cache

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@
