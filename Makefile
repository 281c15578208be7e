# Each target does its own set-up on Debian or Ubuntu. Python environments live outside the checkout.
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/oarlock
VENV := $(CACHE)/venv
PYTHON := PYTHONPATH=build/python $(VENV)/bin/python
CONFIGURE := cmake -S . -B build -G Ninja --log-level=WARNING -DPython_EXECUTABLE="$(VENV)/bin/python" \
  -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DOARLOCK_EXAMPLES=ON
CXX_FILES = $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.c' '*.cl' '*.h')
export CCACHE_BASEDIR := $(CURDIR)

.PHONY: library demo conformance test test-packages bench bench-device lint format wheel setup \
  setup-opencl setup-development everything
.NOTPARALLEL:

library: setup
	$(CONFIGURE)
	cmake --build build --target oarlock

demo: $(if $(filter opencl%,$(DEVICE)),setup-opencl) library
	cmake --build build --target gcn
	build/examples/gcn/gcn $(if $(DATA),--data "$(DATA)") $(if $(DEVICE),--device $(DEVICE)) \
	  $(if $(PLUGIN),--plugin "$(PLUGIN)") $(if $(SEED),--seed $(SEED)) \
	  $(if $(THREADS),--threads $(THREADS))

conformance: setup
	$(CONFIGURE) -DOARLOCK_CONFORMANCE=ON
	cmake --build build --target oarlock-conformance
	$(if $(PLUGIN),build/tests/cpp/oarlock-conformance "$(PLUGIN)")

test: everything
	build/tests/cpp/oarlock_tests --gtest_brief=1
	$(PYTHON) -m pytest --quiet

test-packages: everything
	tests/package/check-python-packages "$(VENV)" "$(CACHE)"

bench: everything
	$(PYTHON) bench/run.py --tiny-calls build/bench/tiny_calls $(if $(SEED),--seed $(SEED)) \
	  $(if $(ONLY),--only '$(ONLY)') $(if $(QUICK),--quick)

bench-device: everything
	$(PYTHON) bench/device.py $(or $(DEVICE),opencl)

wheel: setup-development
	$(VENV)/bin/python -m build

lint: everything
	scripts/install-system-packages clang-format clang-tidy
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	@# clang does not know this option of GCC's.
	mkdir -p build/tidy
	sed 's/ -mstringop-strategy=libcall//' build/compile_commands.json >build/tidy/compile_commands.json
	@echo $(filter %.cpp %.c,$(CXX_FILES)) | xargs -n 1 -P $$(nproc) clang-tidy -p build/tidy --quiet

format: setup-development
	@clang-format -i $(CXX_FILES)
	$(VENV)/bin/ruff format

setup:
	scripts/install-system-packages g++ cmake ninja-build ccache git libhwy-dev python3-venv
	scripts/make-environment "$(VENV)" requirements/library.txt

# PoCL is a driver that runs OpenCL on the CPU.
setup-opencl:
	scripts/install-system-packages ocl-icd-opencl-dev libclblast-dev pocl-opencl-icd

setup-development: setup setup-opencl
	scripts/install-system-packages libgtest-dev python3-dev
	scripts/make-environment "$(VENV)" requirements/development.txt

everything: setup-development
	$(CONFIGURE) -DOARLOCK_TESTS=ON -DOARLOCK_PYTHON=ON
	cmake --build build
