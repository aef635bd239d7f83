# `make demo` and `make test` work on a fresh machine. To choose the interpreter: make demo PYTHON=/path/to/python
VENV := .venv
BIN := $(VENV)/bin
WANTED := $(shell cat .python-version)
PYTHON ?= python$(WANTED) python3 python
SUPPORTED := import sys; sys.exit(not sys.version.startswith("$(WANTED)."))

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
	echo "SupGAN needs Python $(WANTED): get it from https://www.python.org/downloads or with 'uv python install $(WANTED)'." >&2; \
	exit 1

$(VENV)/installed: setup.py install.py | $(BIN)/python
	$(BIN)/python install.py --editable ".[dev]"
	touch $@
