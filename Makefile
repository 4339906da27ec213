# Each target installs what it needs, so Python 3.11 or later and make are enough.
PYTHON ?= python3
VENV ?= .venv
# The frameworks live apart: `make test` proves that lanewise needs none, and the demo stays quick.
PEERS ?= .venv-frameworks
GPU ?= .venv-gpu
BARE ?= .venv-bare
SIMULATOR = $(CURDIR)/tests/devices/simulated_cuda
# Two workers fill two cores, so no library's idle threads should spin.
QUIET = OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive
PYTEST = -m pytest -n 2 $(ARGS)

.PHONY: help demo test test-emulated test-numpy test-frameworks lint platforms soak bench gpu gpu-simulated clean

help:  ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "make %-16s %s\n", $$1, $$2}'

demo: $(VENV)/.core  ## Run a NumPy script both ways, tour the operators, and run the quick benchmark
	@$(VENV)/bin/python examples/both_ways.py examples/reaction_diffusion.py
	@$(VENV)/bin/python examples/tour.py
	@$(VENV)/bin/python -m lanewise bench --quick

test: $(VENV)/.test  ## Run the tests, except the three sets below
	$(QUIET) $(VENV)/bin/python $(PYTEST) -m "not frameworks and not emulated"

test-emulated: $(VENV)/.test  ## Run the long tests for GPUs and older processors, on this one
	$(QUIET) $(VENV)/bin/python $(PYTEST) -m emulated

test-numpy: $(VENV)/.test  ## Run NumPy's own tests, each under accelerate
	$(VENV)/bin/python tests/acceleration/numpy_suite.py -n 2 --quiet $(ARGS)

test-frameworks: $(PEERS)/.frameworks  ## Test with PyTorch, Paddle, JAX and Dask
	$(QUIET) LANEWISE_REQUIRE=frameworks $(PEERS)/bin/python $(PYTEST) -m frameworks

lint: $(VENV)/.lint  ## Check style, types and layering
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

platforms: $(VENV)/.core  ## Compare other Pythons, Windows under Wine and AArch64 under QEMU
	$(QUIET) $(VENV)/bin/python tests/platforms/run.py $(ARGS)

soak: $(VENV)/.test  ## Run the tests at full length
	LANEWISE_SOAK=1 $(VENV)/bin/python $(PYTEST) -m "not frameworks"

bench: $(PEERS)/.frameworks  ## Time lanewise beside all its peers
	$(PEERS)/bin/python -m lanewise bench $(ARGS)

gpu: $(GPU)/.gpu  ## Test, time and tune on an NVIDIA GPU; ARGS names stages
	PYTHON=$(GPU)/bin/python .ci/gpu $(ARGS)

gpu-simulated: $(BARE)/.bare  ## Rehearse those stages on a simulated driver, and time the host
	mkdir -p build/simulated
	PYTHON=$(BARE)/bin/python PYTHONPATH=$(SIMULATOR) PATH="$(SIMULATOR):$$PATH" \
		SIMULATED_BUILDS=build/simulated OUT=build/simulated EVERY=$(or $(EVERY),11) TIER=tiny \
		.ci/gpu strategies bench kit bench-labels memcheck racecheck sweep sweep-labels
	PYTHONPATH=src LANEWISE_CACHE_DIR=build/kernels $(BARE)/bin/python $(SIMULATOR)/host_time.py

clean:  ## Remove the environments and the tools' caches
	rm -rf $(VENV) $(PEERS) $(GPU) $(BARE) .venv-platforms build dist .*_cache .hypothesis

# Installs lanewise and more into the environment that holds the target, a stamp file.
define install
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("lanewise needs Python 3.11 or later: try make PYTHON=python3.11")'
	@test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable $(1)
	@$(@D)/bin/python -m compileall -q src
	@touch $@
endef

$(VENV)/.core: pyproject.toml
	$(call install,.)

$(VENV)/.test: pyproject.toml
	$(call install,".[test]")

$(VENV)/.lint: pyproject.toml
	$(call install,".[lint]")

$(PEERS)/.frameworks: EXTRAS = test,frameworks
$(PEERS)/.frameworks: pyproject.toml
	$(call install,".[$(EXTRAS)]")

$(GPU)/.gpu: pyproject.toml
	$(call install,".[cuda]" pytest torch cupy-cuda13x "jax[cuda13]")

# What a GPU machine with no network may be assumed to have, with the oldest CUDA that we support.
$(BARE)/.bare: Makefile
	$(PYTHON) -m venv $(BARE)
	$(BARE)/bin/python -m pip install --quiet --disable-pip-version-check numpy llvmlite ml_dtypes \
		rich pytest "cuda-bindings==13.0.*" "nvidia-cuda-nvrtc==13.0.*"
	@touch $@
