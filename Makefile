# `make demo` and `make test` work on a fresh machine. To choose the interpreter: make demo PYTHON=/path/to/python
VENV := .venv
BIN := $(VENV)/bin
PYTHON ?= python3.11 python3.12 python3.13 python3.14 python3.10 python3 python
SUPPORTED := import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 14))

.PHONY: demo test lint install

demo: install
	$(BIN)/basicsr train -opt options/quickstart.yml --restart
	$(BIN)/supgan upscale supgan/samples/small.jpg -o results/quickstart --format png --compare --overwrite \
		--model experiments/quickstart/models/net_g_latest.pth
	@echo "Before and after: $$(ls "$(CURDIR)"/results/quickstart/*compare*)"

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: $(VENV)/installed

$(BIN)/python:
	@for python in $(PYTHON); do \
		if "$$python" -c '$(SUPPORTED)' 2>/dev/null; then \
			"$$python" -m venv $(VENV) || { rm -rf $(VENV); exit 1; }; exit 0; \
		fi; \
	done; \
	echo "SupGAN needs Python 3.10 to 3.14: get one from https://www.python.org/downloads or with 'uv python install 3.12'." >&2; \
	exit 1

$(VENV)/installed: setup.py install.py | $(BIN)/python
	$(BIN)/python install.py --editable ".[dev]"
	touch $@
