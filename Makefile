VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
VENV ?= .venv
INSTALLED := $(VENV)/.installed

.PHONY: run test lint install

# TGL, EL-Local and FedAvg on digits, through `flwr run`. Add options with ARGS="...".
run: $(INSTALLED)
	@$(VENV)/bin/python -m tgl_flower.experiment.launcher . --run-config 'protocol="tgl,ell,fedavg"' $(ARGS)

# Tests of Ray and Flower spend much of their time waiting for processes, so two run at once.
test: $(INSTALLED)
	$(VENV)/bin/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(INSTALLED)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

install: $(INSTALLED)

$(INSTALLED): pyproject.toml .python-version
	@$(PYTHON) --version 2>/dev/null | grep -qF 'Python $(VERSION).' || { echo 'tgl-flower needs Python $(VERSION), the newest that Ray has a build for. Install it, or name it: make PYTHON=/path/to/python $(MAKECMDGOALS)' >&2; exit 1; }
	@test ! -e $(VENV)/bin/python || test -e $(VENV)/bin/python$(VERSION) || { echo '$(VENV) has another version of Python. Delete it, and try again.' >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --disable-pip-version-check --editable '.[dev]'
	@touch $@
