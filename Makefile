PYTHON ?= python3
VENV ?= .venv
REPORT_TIME ?= 10m
REPORTING := --time $(REPORT_TIME) --seed 1 --baseline reports/baseline.toml --exit-zero
MARKS ?= not slow
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: run test test-tvm-0.26 test-torch test-browser lint bench reports format

run: $(VENV)/.core  ## Fuzz TVM's reduction-epilogue fusion. Findings are the expected result.
	$(BIN)/fusionverify fuzz tvm.fuse_reduction_epilogue --time 25s --exit-zero

test: $(READY)
	$(BIN)/pytest -q -n 2 --dist worksteal -m "$(MARKS)" --ignore tests/browser --ignore tests/pytorch

# The adapter's tests on the oldest supported TVM, in an environment of its own.
test-tvm-0.26:
	$(PYTHON) -m venv $(VENV)-0.26
	grep -v '^apache-tvm==' constraints.txt > $(VENV)-0.26/constraints.txt
	$(VENV)-0.26/bin/pip install --quiet --disable-pip-version-check --constraint $(VENV)-0.26/constraints.txt 'apache-tvm==0.26.*' pytest-xdist --editable .
	$(VENV)-0.26/bin/pytest -q -n 2 tests/adapters/test_tvm.py tests/adapters/test_relax_steps.py tests/semantics/test_against_llvm.py tests/strategies/test_schedules.py tests/epilogue tests/judge/test_pairs.py -k "not onnx"

# PyTorch is large, so only this target installs it.
test-torch: $(VENV)-torch/.ready
	$(VENV)-torch/bin/pytest -q -n 2 --dist worksteal -m "$(MARKS)" tests/pytorch

$(VENV)-torch/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)-torch
	$(VENV)-torch/bin/pip install --quiet --disable-pip-version-check --constraint constraints.txt torch==2.13.0 pytest-xdist peft onnx onnxruntime --editable '.[lora,triton]'
	$(VENV)-torch/bin/python -m compileall -q fusionverify strategies
	touch $@

test-browser: $(READY)  ## Needs Chromium on PATH.
	$(BIN)/pytest -q tests/browser

# import-linter compares siblings, and so misses a circle between a module and its package's __init__.py.
NO_CIRCLES := import graphlib, grimp; graph = grimp.build_graph('fusionverify', cache_dir=None); \
	graphlib.TopologicalSorter({name: graph.find_modules_directly_imported_by(name) for name in graph.modules}).prepare()

# mypy and import-linter cannot follow the mapping of strategies/, so they read a copy in the installed shape.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/shape && mkdir -p build/shape
	cp -R fusionverify pyproject.toml build/shape/ && cp -R strategies build/shape/fusionverify/
	cd build/shape && $(abspath $(BIN))/mypy --cache-dir ../mypy -p fusionverify
	cd build/shape && $(abspath $(BIN))/lint-imports --no-cache
	cd build/shape && $(abspath $(BIN))/python -c "$(NO_CIRCLES)"

bench: $(READY)  ## BENCH names sections, such as "pairs scaling". Without it, the slow tests run too.
	$(if $(BENCH),,$(MAKE) test test-torch MARKS=slow)
	$(BIN)/python -m benchmarks $(BENCH)

reports: $(READY) $(VENV)-torch/.ready  ## Regenerate the bugs in real compilers and the baseline.
	rm -rf build/runs build/reports
	$(BIN)/fusionverify fuzz 'tvm.*' $(REPORTING) --out build/runs/tvm
	$(BIN)/fusionverify fuzz 'onnx.*' $(REPORTING) --out build/runs/onnx
	$(VENV)-torch/bin/fusionverify fuzz 'torch.*' $(REPORTING) --out build/runs/torch
	$(BIN)/fusionverify accept build/runs --baseline reports/baseline.toml --bugs --prune
	$(BIN)/fusionverify report build/runs --out build/reports --bugs --baseline reports/baseline.toml
	rm -rf reports/findings && mv build/reports/findings build/reports/README.md reports/ && rm -rf build/reports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Without the extras, and without compiling modules that a first run never imports.
$(VENV)/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt --editable .
	touch $@

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	-$(BIN)/python -m compileall -qq -j 0 $(VENV)/lib fusionverify strategies
	touch $@ $(VENV)/.core
