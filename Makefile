# `make demo` and `make test` first install what they need into .venv.
# For a GPU, add EXTRAS=cuda12 or EXTRAS=cuda13.

PYTHON ?= python3
EXTRAS ?=
INSTALL ?= .venv/bin/python -m pip install --quiet
SOURCES := mgsetup flows kernels storage tests benchmarks examples
C_SOURCES := $(wildcard mgsetup/capi/src/* tests/capi/*.[ch])

comma := ,
stamp = .venv/installed.$(if $(EXTRAS),$(EXTRAS)$(if $(1),$(comma)))$(1)

.PHONY: demo test lint

demo: $(call stamp,)
	.venv/bin/mgsetup demo

test: $(call stamp,test)
	.venv/bin/pytest -n auto --maxprocesses 8 --dist loadfile $(PYTEST_FLAGS)

lint: $(call stamp,lint)
	.venv/bin/ruff check $(SOURCES)
	.venv/bin/ruff format --check $(SOURCES)
	.venv/bin/clang-format --dry-run --Werror kernels/cuda/src/* $(C_SOURCES)
	.venv/bin/mypy --strict mgsetup
	.venv/bin/lint-imports --no-logo

.venv/bin/python:
	$(PYTHON) -m venv .venv

# A stamp's ending lists the extras that it stands for.
.venv/installed%: pyproject.toml | .venv/bin/python
	$(INSTALL) --editable ".$(if $(*:.%=%),[$(*:.%=%)])"
	@# lyncs-io brings a backport that hides Python's own module from Prefect's temporary server.
	rm -f .venv/lib/*/site-packages/dataclasses.py
	touch $@
