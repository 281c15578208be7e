# Each target does its own set-up on Debian or Ubuntu. Python environments live outside the checkout.
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/oarlock
VENV := $(CACHE)/venv
PYTHON := PYTHONPATH=build/python $(VENV)/bin/python
# $(call configure,PRESET), with the presets of CMakePresets.json.
configure = cmake --preset $(1) --log-level=WARNING -DPython_EXECUTABLE="$(VENV)/bin/python"
# A wheel is for any GPU. Other builds are for this machine's; with none, the tests are for an H100.
ifndef CUDAARCHS
EVERY_ARCHITECTURE := 80-real;90
export CUDAARCHS = $(shell scripts/cuda-architecture 80)
everything test-packages: CUDAARCHS = $(shell scripts/cuda-architecture 90)
wheel: CUDAARCHS = $(EVERY_ARCHITECTURE)
endif
# clang would take the system's C++ library, which may be older than that of g++.
GCC_LIBRARY = --gcc-install-dir=$(dir $(shell g++ -print-libgcc-file-name))
# A request for too much memory must fail as it does without a sanitizer.
SANITIZER_OPTIONS := ASAN_OPTIONS=allocator_may_return_null=1:detect_stack_use_after_return=1 \
  UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
  TSAN_OPTIONS=allocator_may_return_null=1:halt_on_error=1
# torch_scatter is built against PyTorch, and kept from the tests of its drop-in.
PEERS := $(CACHE)/peers-$(shell sed -n 's/^torch==//p' requirements/development.txt)
export AARCH64 := $(CACHE)/aarch64
HIGHWAY := $(CACHE)/highway
# The stable ABI needs Python 3.12 or later to build, so an older python3 gets one from conda-forge.
PYTHON_3_12 := $(CACHE)/python3.12/bin/python
WHEEL_PYTHON ?= $(shell python3 -c 'import sys; print("python3" if sys.version_info >= (3, 12) else "$(PYTHON_3_12)")')
CXX_FILES = $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.c' '*.cl' '*.h' \
  '*.cu' '*.cuh')
# The C++ tests in a build folder. Where it has the CUDA stand-in, that is the CUDA device.
run_tests = OARLOCK_TEST_PLUGIN=$$(ls $(1)/tests/cuda_stand_in/*.so 2>/dev/null) \
  $(1)/tests/cpp/oarlock_tests --gtest_brief=1 --gtest_filter='-*/cuda_1'
export CCACHE_BASEDIR := $(CURDIR)

.PHONY: library demo conformance test test-packages bench bench-device lint format wheel setup \
  setup-opencl setup-development setup-clang everything soak sanitize sanitize-address \
  sanitize-thread fuzz test-large test-aarch64 test-highway bench-scaling gpu-bundle setup-wheel setup-lint
.NOTPARALLEL:

library: setup
	$(call configure,library)
	cmake --build build --target oarlock

demo: setup $(if $(filter opencl%,$(DEVICE)),setup-opencl)
	$(call configure,demo) $(if $(filter opencl%,$(DEVICE)),-DOARLOCK_OPENCL=ON) \
	  $(if $(filter cuda%,$(DEVICE)),-DOARLOCK_CUDA=ON)
	cmake --build build/demo --target gcn
	build/demo/examples/gcn/gcn $(if $(DATA),--data "$(DATA)") $(if $(DEVICE),--device $(DEVICE)) \
	  $(if $(PLUGIN),--plugin "$(PLUGIN)") $(if $(SEED),--seed $(SEED)) \
	  $(if $(THREADS),--threads $(THREADS))

conformance: setup
	$(call configure,library) -DOARLOCK_CONFORMANCE=ON
	cmake --build build --target oarlock-conformance
	$(if $(PLUGIN),build/tests/cpp/oarlock-conformance "$(PLUGIN)")

test: everything
	$(call run_tests,build)
	STAND_IN_REVERSED=1 $(call run_tests,build) --gtest_filter='Cases.*/cuda_0:CudaSizes.*'
	$(PYTHON) -m pytest --quiet

test-packages: gpu-bundle
	scripts/make-environment "$(CACHE)/oldest" requirements/oldest.txt "$(WHEEL_PYTHON)"
	tests/package/check-python-packages "$(CACHE)"
	tests/package/check-gpu-bundle "$(CACHE)/oldest"

soak: everything
	$(PYTHON) tests/python/soak.py $(if $(SEED),--seed $(SEED))

sanitize: sanitize-address sanitize-thread

sanitize-address sanitize-thread: sanitize-%: setup-clang
	$(call configure,$*) -DCMAKE_CXX_FLAGS=$(GCC_LIBRARY)
	cmake --build build/$* --target oarlock_tests
	$(SANITIZER_OPTIONS) $(call run_tests,build/$*)

fuzz: setup-clang
	$(call configure,address) -DCMAKE_CXX_FLAGS=$(GCC_LIBRARY)
	cmake --build build/address --target fuzz_run_op
	mkdir -p build/corpus
	$(SANITIZER_OPTIONS) build/address/tests/cpp/fuzz_run_op build/corpus -artifact_prefix=build/ \
	  -max_total_time=$(or $(DURATION),120) -max_len=256 -len_control=0 -timeout=20 \
	  $(if $(SEED),-seed=$(SEED))

test-large: everything
	OARLOCK_TEST_LARGE=1 $(PYTHON) -m pytest tests/python/test_large.py

test-highway: setup
	scripts/install-from-conda-forge "$(HIGHWAY)" --no-deps libhwy=1.4.0
	$(call configure,highway) -Dhwy_DIR="$(HIGHWAY)/lib/cmake/hwy"
	cmake --build build/highway --target oarlock-conformance
	build/highway/tests/cpp/oarlock-conformance cpu

test-aarch64: setup
	scripts/install-system-packages clang-22 lld-22 qemu-user
	scripts/fetch-aarch64-libraries "$(AARCH64)" "$(VENV)/bin/pip"
	$(call configure,aarch64)
	cmake --build build/aarch64 --target oarlock-conformance
	qemu-aarch64 -cpu neoverse-n1 -L "$(AARCH64)/gcc/aarch64-conda-linux-gnu/sysroot" \
	  -E LD_LIBRARY_PATH="$(AARCH64)/gcc/lib" build/aarch64/tests/cpp/oarlock-conformance cpu

bench: everything
ifneq ($(filter cuda%,$(DEVICE)),)
	$(PYTHON) bench/gpu.py --device $(DEVICE) $(if $(SEED),--seed $(SEED)) $(if $(ONLY),--only '$(ONLY)')
else
	test -d "$(PEERS)/torch_scatter" || FORCE_ONLY_CPU=1 $(VENV)/bin/pip install --no-build-isolation \
	  --no-deps --no-cache-dir --target "$(PEERS)" torch_scatter==2.1.2
	PYTHONPATH="build/python:$(PEERS)" $(VENV)/bin/python bench/run.py $(if $(SEED),--seed $(SEED)) \
	  $(if $(ONLY),--only '$(ONLY)') $(if $(QUICK),--quick) $(if $(ONE_READING),--one-reading) \
	  $(if $(SIMD),--simd $(SIMD))
endif

bench-device: everything
	$(PYTHON) bench/device.py $(or $(DEVICE),opencl)

bench-scaling: everything
	$(PYTHON) bench/scaling.py

wheel: setup-wheel
	scripts/build-wheel "$(CACHE)/wheel" dist

gpu-bundle: everything setup-wheel
	cmake --preset stable-abi --log-level=WARNING -DPython_EXECUTABLE="$(CACHE)/wheel/bin/python"
	cmake --build build-stable-abi --target _native
	PATH="$(CACHE)/wheel/bin:$$PATH" scripts/pack-gpu-bundle

setup-wheel: setup setup-opencl $(filter $(PYTHON_3_12),$(WHEEL_PYTHON))
	scripts/make-environment "$(CACHE)/wheel" requirements/wheel.txt "$(WHEEL_PYTHON)"

$(PYTHON_3_12):
	scripts/install-from-conda-forge "$(CACHE)/python3.12" python=3.12

lint: everything setup-lint
	@clang-format-22 --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	@# clang does not know this option of GCC's.
	mkdir -p build/tidy
	sed 's/ -mstringop-strategy=libcall//' build/compile_commands.json >build/tidy/compile_commands.json
	@echo $(filter %.cpp %.c %.cu,$(CXX_FILES)) | xargs -n 1 -P $$(nproc) clang-tidy-22 -p build/tidy --quiet \
	  --extra-arg=$(GCC_LIBRARY) --extra-arg=-Wno-unknown-pragmas \
	  --extra-arg=-isystem$$(echo $(VENV)/lib/*/site-packages/tvm_ffi/include)

format: setup-development setup-lint
	@clang-format-22 -i $(CXX_FILES)
	$(VENV)/bin/ruff format

setup:
	scripts/install-system-packages ninja-build ccache git libhwy-dev python3-venv
	scripts/make-environment "$(VENV)" requirements/library.txt

# PoCL is a driver that runs OpenCL on the CPU.
setup-opencl:
	scripts/install-system-packages ocl-icd-opencl-dev libclblast-dev pocl-opencl-icd

setup-lint:
	scripts/install-system-packages clang-format-22 clang-tidy-22

setup-clang: setup
	scripts/install-system-packages clang-22 libclang-rt-22-dev llvm-22 libgtest-dev

setup-development: setup setup-opencl
	scripts/install-system-packages libgtest-dev python3-dev
	scripts/make-environment "$(VENV)" requirements/development.txt

everything: setup-development
	$(call configure,development)
	cmake --build build
