# Each target sets up the environment that it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
# With an NVIDIA driver, also install CuPy: for the CUDA of the one that is there, since two cannot
# share an environment, or else for the newest CUDA that the driver supports.
DRIVER := $(shell nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA( UMD)? Version: *([0-9]+).*/\2/p')
CUPY := $(shell ls .venv/lib/*/site-packages 2>/dev/null | sed -nE 's/^cupy_cuda(1[23])x-.*/\1/p')
CUDA := $(firstword $(CUPY) $(DRIVER))
GPU := $(if $(filter 12,$(CUDA)),cuda12,$(if $(filter-out 9 10 11,$(CUDA)),cuda13))
COMMA := ,
SPACE := $() $()

.PHONY: demo test test-slow lint sanitize bench pictures

demo: .venv/has-demo
	$(BIN)/python examples/demo.py

test: .venv/has-test
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

test-slow: .venv/has-test
	$(BIN)/python -m pytest -q -m slow

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The emulated tests, with the kernels built under AddressSanitizer and UBSan. Then the CPU's tests,
# with a guard page after every array; also its comparisons with the emulator, for their odd sizes.
sanitize: .venv/has-test
	GPUFOREST_SANITIZE=1 ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=0 \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	$(BIN)/python -m pytest -q -m "emulated and not slow" --capture=sys
	$(BIN)/python -m pytest -q -p tests.support.guard_pages -m "not emulated and not gpu and not slow"
	$(BIN)/python -m pytest -q -p tests.support.guard_pages -m "emulated and not slow" -k are_equal tests/backends

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

pictures: .venv/has-test
	$(BIN)/python -m tests.draw_pictures

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-test: MORE := $(if $(filter cuda12,$(GPU)),,nvrtc)
.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(subst $(SPACE),$(COMMA),$(strip $* $(GPU) $(MORE)))]"
	touch $@
