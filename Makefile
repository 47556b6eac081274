# `make demo` and `make test` do all the set-up. Needs Python 3.15 or newer and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip install --quiet
BENCHMARKS := kernels shapes estimators prevalence quantifiers quantifier_accuracy \
	user_fortran cluster
CHECKS := -Dfortran_args=-fcheck=bounds,do,mem,pointer
export PATH := $(BIN):$(PATH)
# Old versions of make look commands up in the PATH they started with, unless SHELL is set.
SHELL := /usr/bin/env sh

.PHONY: demo test test-fortran test-checked test-install lint docs bench compiler clean

demo: $(VENV)/.package
	python -P examples/demo.py

test: test-fortran $(VENV)/.test
	pytest

# The library's own tests: tuned, then with bounds checks and without OpenMP.
test-fortran: $(VENV)/.package
	meson setup --reconfigure build/fortran >/dev/null
	meson test -C build/fortran --print-errorlogs
	meson setup --reconfigure build/fortran-checked -Dbuildtype=debug -Dopenmp=disabled \
		$(CHECKS) >/dev/null
	meson test -C build/fortran-checked --print-errorlogs

# The Python suite against kernels with bounds checks; slow, and so not part of `make test`.
test-checked:
	KERNEL_OPTION=$(CHECKS) $(MAKE) test VENV=build/checked-venv BUILD=build/python-checked \
		SETUP="-Csetup-args=-Disas=baseline -Csetup-args=$(CHECKS)"

test-install: compiler
	PYTHON=$(PYTHON) sh tools/check-install.sh

lint: $(VENV)/.lint
	ruff check .
	ruff format --check .
	mypy
	@# Reads the source tree, which the editable install would hide.
	MESONPY_EDITABLE_SKIP=$(abspath $(BUILD)) lint-imports
	fortitude check
	@# Templates are checked once more as the compiler sees them, with their includes expanded.
	rm -rf build/lint && mkdir -p build/lint
	set -e; for file in fortran/src/*/*.F90; do \
		$${FC:-gfortran} -cpp -E -P $$file -o build/lint/$$(basename $$file .F90).f90; done
	fortitude check --ignore line-too-long,trailing-whitespace build/lint/*.f90

docs: $(VENV)/.docs
	NO_MKDOCS_2_WARNING=1 mkdocs build --strict

# Those two variables hold NumPy's BLAS to an older processor's code, which would flatter us.
bench: $(VENV)/.bench build/skglm/.installed
	set -e; unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE; \
	PYTHONPATH=build/skglm python benchmarks/fitting.py --record; \
	for name in $(BENCHMARKS); do python benchmarks/$$name.py --record; done; \
	python benchmarks/chart.py

# Apart, because its Numba would hold every test and benchmark to an older NumPy.
build/skglm/.installed: $(VENV)/.package
	rm -rf $(@D)
	$(PIP) --target $(@D) --group skglm
	touch $@

# An editable install: importing the package rebuilds whatever Fortran has changed.
BUILD ?= build/python
$(VENV)/.package: pyproject.toml | compiler
	$(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"
	$(PIP) --group build
	@echo "Compiling the kernels for each instruction set; this takes a minute or two."
	$(PIP) --no-build-isolation -Cbuild-dir=$(BUILD) $(SETUP) --editable .
	touch $@

# Apart, because a peer that comes as source needs its own build environment.
$(VENV)/.test $(VENV)/.lint $(VENV)/.docs $(VENV)/.bench: $(VENV)/.%: $(VENV)/.package
	$(PIP) --no-build-isolation -Cbuild-dir=$(BUILD) $(SETUP) --editable ".[all]"
	$(PIP) --group $*
	touch $@

compiler:
	@sh tools/install-compiler.sh

clean:
	rm -rf $(VENV) build site
