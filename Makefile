PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin
# More workers than cores: most tests wait for a timeout.
PYTEST := $(BIN)/pytest -n 3 --dist worksteal

# What each further environment holds. hangscope is added to those that launch with it.
paddle := paddlepaddle==3.3.1 --editable .
mindspore := mindspore==2.10.0 'numpy<2' --editable .
launchers := '$(TORCH)' lightning accelerate numpy --editable .
peer := '$(TORCH)' nvidia-resiliency-ext==0.4.1 numpy
older-torch := torch==2.6.0 numpy importlib-metadata
newer-torch := torch==2.14.1 numpy

.PHONY: demo test test-more test-all lint bench soak gpu-check

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "hangscope needs Python 3.10 or later: make PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@

.venv-%/.installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $($*)
	touch $@

# Without its dependencies, which include JupyterLab.
$(VENV)/.readers: $(VENV)/.installed
	$(BIN)/pip install --quiet --no-deps HolisticTraceAnalysis==0.5.0
	$(BIN)/pip install --quiet 'pandas<3' networkx plotly pyyaml
	touch $@

# Succeeds when the deadlock was diagnosed, which hangscope says with status 124.
demo: $(VENV)/.installed
	$(BIN)/hangscope launch -n 3 --out hangscope-out/demo examples/profiler_on_one_rank.py; test $$? = 124
	@grep -q '"profiler_involved": true' hangscope-out/demo/report.json

test: $(VENV)/.installed
	$(PYTEST)

# What CI adds to `test`. The tests of lost nodes go by the clock, so they do not share the cores.
test-more: $(VENV)/.readers .venv-paddle/.installed
	$(PYTEST) -m 'slow or paddle' -n 2
	$(BIN)/pytest -m faults

test-all: test test-more $(patsubst %,.venv-%/.installed,mindspore launchers older-torch newer-torch)
	$(BIN)/pytest -m 'mindspore or launchers or versions'

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.installed .venv-peer/.installed
	$(BIN)/python -m compileall -q src
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/scale.py

soak: $(VENV)/.installed
	$(BIN)/python benchmarks/soak.py

# In the environment that has the machine's CUDA build of torch, not in one of ours.
gpu-check:
	$(PYTHON) benchmarks/gpu_check.py
