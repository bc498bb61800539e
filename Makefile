PYTHON ?= $(firstword $(foreach v,3.15 3.14 3,$(shell python$(v) -c '' 2>/dev/null && echo python$(v))))
VENV ?= .venv
# Further requirements for a new environment, such as PINS=django==5.2.*
PINS ?=
PACKAGES = storage compiler celery_integration django_integration cli

.PHONY: demo test lint bench

demo: .venv-demo/installed
	exec .venv-demo/bin/resultql demo $(ARGS)

test: $(VENV)/installed
	$(VENV)/bin/pytest -n 2 --dist loadfile $(ARGS)

# mypy and import-linter do not follow the folder mapping in pyproject.toml, so they get links.
# They have an environment of their own, because redis-om brings outdated stubs for redis-py.
lint: .venv-lint/installed
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	mkdir -p build/typecheck/resultql
	for package in $(PACKAGES); do ln -sfn ../../../$$package build/typecheck/resultql/; done
	.venv-lint/bin/mypy
	PYTHONPATH=build/typecheck .venv-lint/bin/lint-imports
	rm -rf build/lua
	.venv-lint/bin/python .ci/assemble_lua.py build/lua
	luacheck --quiet build/lua

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

$(VENV)/installed: EXTRAS = test
.venv-lint/installed: EXTRAS = lint
.venv-demo/installed: EXTRAS = demo
.venv-bench/installed: EXTRAS = bench
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --editable ".[$(EXTRAS)]" $(PINS)
	touch $@
