PYTHON ?= python3
READY := .venv/.installed
WEB_TOOLS := node_modules/.installed
# Modules are compiled when first used. Were that never stored, each worker process would take 20 s to start.
unexport PYTHONDONTWRITEBYTECODE
# Networks this small gain more from a second process than from a second thread.
PYTEST := OMP_NUM_THREADS=1 .venv/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-long test-slow lint docs bench

demo: $(READY)
	.venv/bin/edgeplant demo

test: $(READY)
	$(PYTEST)

test-long: $(READY)
	$(PYTEST) -m 'long and not slow'

test-slow: $(READY)
	$(PYTEST) -m slow

lint: $(READY) $(WEB_TOOLS)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	npm run --silent lint

docs: $(READY)
	NO_MKDOCS_2_WARNING=1 .venv/bin/mkdocs build --strict

bench: $(READY)
	$(if $(EDGEPLANT_DATA),,$(error Set EDGEPLANT_DATA to the folder with the datasets of docs/benchmarks.md))
	.venv/bin/pip install --quiet -e '.[all,bench]'
	rm -rf benchmarks/work
	.venv/bin/python -m benchmarks

$(READY): pyproject.toml
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --no-compile -e '.[all,dev]'
	touch $@

$(WEB_TOOLS): package.json
	npm install --no-package-lock --ignore-scripts --no-audit --no-fund
	touch $@
