PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin

.PHONY: demo test lint

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "hangscope needs Python 3.10 or later: make PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[dev]'
	touch $@

# Succeeds when the deadlock was diagnosed, which hangscope says with status 124.
demo: $(VENV)/.installed
	$(BIN)/hangscope launch -n 3 --out hangscope-out/demo examples/profiler_on_one_rank.py; test $$? = 124
	@grep -q '"profiler_involved": true' hangscope-out/demo/report.json

# More workers than cores: most tests wait for a timeout.
test: $(VENV)/.installed
	$(BIN)/pytest -n 3 --dist worksteal

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
