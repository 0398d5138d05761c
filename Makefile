PYTHON ?= python3
READY := .venv/.installed

.PHONY: demo test test-slow lint

demo: $(READY)
	.venv/bin/edgeplant demo

test: $(READY)
	.venv/bin/pytest

test-slow: $(READY)
	.venv/bin/pytest -m slow

lint: $(READY)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

$(READY): pyproject.toml
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install -e '.[all,dev]'
	touch $@
