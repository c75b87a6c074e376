# The front door: CMake does the building. docs/development.md describes each target.

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PREFIX ?= /usr/local
PYTHON ?= python3
JOBS ?= $(shell nproc)
# Or all, none, or a list such as "gfx1151 ptx". Only auto settles for the CPU where there is no suitable clang.
GPU_TARGETS ?= auto
GPU_CACHE ?= $(CURDIR)/build-gpu
# For each fuzz target. With 0, each gets a short run that is always the same.
FUZZ_SECONDS ?= 600
# For gpu-estimate: text or json. ESTIMATE has further options.
FORMAT ?= text

MAKEFLAGS += --no-print-directory
VENV := .venv/bin
HIP_PACKAGES := hip-runtime-amd==6.3.3 rocr-runtime==6.3.3 rocm-comgr==6.3.3
DENO := DENO_NO_UPDATE_CHECK=1 $(VENV)/deno --quiet
C_FILES = $(shell find src include examples tests -name '*.[ch]')
# The GPU kernels are checked as the tests' stand-in includes them. The simulated card is a project of its own.
TIDY_FILES = $(filter-out src/device/gpu/kernels/% tests/simcard/%,$(filter %.c,$(C_FILES)))
WEB_FILES = $(wildcard src/server/web/*.html src/server/web/*.css src/server/web/*.js)
SHELL_FILES = .ci/run $(shell find scripts packaging docker tests -name '*.sh' -o -name '*.bash')
TYPED_PYTHON = $(shell find $(wildcard scripts bench tests/oracle tests/simcard) -name '*.py')

# Each set of options has its own folder, so that no target undoes another's work.
build_OPTIONS := -DHERON_WERROR=OFF
build-test_OPTIONS := -DHERON_WERROR=ON -DHERON_TESTS=ON
build-asan_OPTIONS := $(build-test_OPTIONS) -DHERON_SANITIZE=address,undefined
build-tsan_OPTIONS := $(build-test_OPTIONS) -DHERON_SANITIZE=thread
build-fuzz_OPTIONS = -DHERON_FUZZ=ON -DHERON_SANITIZE=address,undefined -DCMAKE_C_COMPILER="$$(scripts/find_libfuzzer.sh)"
build-arm64_OPTIONS := $(build-test_OPTIONS) -DCMAKE_TOOLCHAIN_FILE=cmake/Arm64Toolchain.cmake
GPU_OPTIONS = -DHERON_GPU_CACHE="$(GPU_CACHE)" -DHERON_GPU_TARGETS="$(GPU_TARGETS)"

# With no GPU here, a chat does not wait for GPU kernels, nor take them out of a build that has them.
ifeq ($(GPU_TARGETS)$(wildcard /dev/kfd /dev/nvidiactl /dev/dxg build/gpu/*.hsaco build/gpu/*.ptx),auto)
chat: GPU_TARGETS := none
endif

# Until the chat, nothing reads standard input or writes standard output: they are the prompt and the reply.
configure = cmake -S . -B $1 -DCMAKE_TARGET_MESSAGES=OFF $($1_OPTIONS) $(GPU_OPTIONS) </dev/null >/dev/null || \
	{ echo "scripts/setup.sh installs what the build needs" >&2; exit 1; }
ctest = cd $1 && ctest --output-on-failure --no-tests=error -j $(JOBS)

.PHONY: build build-test build-asan build-tsan chat test test-sanitize test-threads test-go test-full
.PHONY: test-containers test-bundle lint format install bundle clean setup-build setup-bundle setup-test setup-lint
.PHONY: test-browser test-router test-agents test-soak test-released test-memory setup-browser build-fuzz fuzz setup-fuzz
.PHONY: build-arm64 test-arm64 setup-arm64 build-simcard test-amd test-amd-full gpu-estimate
.NOTPARALLEL:

build build-test build-asan build-tsan build-arm64:
	@$(call configure,$@)
	@MAKEFLAGS=--no-print-directory cmake --build $@ -j $(JOBS) </dev/null >&2

build-test build-asan build-tsan: setup-test

chat: setup-build build
	@build/heron run "$(MODEL)"

test: build-test .venv/test.installed
	$(call ctest,build-test)
	$(VENV)/python scripts/kernel_report.py --check build-test
	HERON_BUILD=build-test $(VENV)/pytest

build-simcard: build-simcard/Makefile
	@MAKEFLAGS=--no-print-directory cmake --build $@ -j $(JOBS) </dev/null >&2

# Named targets make a missing clang a failure. The card has one thread, so the tests run side by side.
ifeq ($(GPU_TARGETS),auto)
test-amd: GPU_TARGETS := gfx1151 gfx1201 ptx
endif
test-amd: build-test build-simcard
	HERON_BUILD=build-test $(VENV)/pytest -n $(JOBS) -m amd

test-amd-full: build-test build-simcard
	HERON_BUILD=build-test $(VENV)/pytest -n $(JOBS) -m amd_full

# Only the estimates go to standard output.
gpu-estimate:
	@$(MAKE) build-test build-simcard GPU_TARGETS="$(if $(filter auto,$(GPU_TARGETS)),gfx1151 gfx1201 ptx,$(GPU_TARGETS))" >&2
	@$(VENV)/python tests/simcard/estimate.py --format $(FORMAT) $(ESTIMATE)

test-sanitize: build-asan .venv/test.installed
	$(call ctest,build-asan) $(addprefix -E ,$(WITHOUT))
	HERON_BUILD=build-asan $(VENV)/pytest tests/e2e/test_bad_models.py tests/e2e/hub -k 'not real_hub'
	HERON_BUILD=build-asan $(VENV)/pytest tests/e2e/test_gpu.py -k 'after_a_restart or lost_gpu'
	HERON_BUILD=build-asan $(VENV)/pytest tests/e2e/test_grammar.py -k 'refus or json_itself'

# TSan cannot follow the stand-in GPU's fibers, so this takes the tests that have threads and no GPU.
test-threads: build-tsan .venv/test.installed
	$(call ctest,build-tsan) -R 'pool|inbox|instance|runtime|library'
	HERON_BUILD=build-tsan $(VENV)/pytest tests/e2e/test_prefix_cache.py -k clients_that_overlap
	HERON_BUILD=build-tsan $(VENV)/pytest tests/e2e/test_soak.py

test-memory: build-test .venv/test.installed
	STARVE_EVERY=1 HERON_BUILD=build-test $(VENV)/pytest tests/e2e/test_out_of_memory.py

build-arm64: override GPU_TARGETS := none
build-arm64: setup-arm64 build-arm64/sysroot

# Floats are slow under qemu, so this leaves out what only x86 or a GPU would run, and the longest tests.
test-arm64: export HERON_TEST_NATIVE := 1
test-arm64: export HERON_BUILD := build-arm64/emulated
test-arm64: build-arm64 .venv/test.installed
	$(call ctest,build-arm64) -E 'gpu|standin|row_independence|schedules|random_model|wrong_drafts'
	$(HERON_BUILD)/tests/test_row_independence 'tiny/qwen35/*'
	$(VENV)/pytest tests/e2e/test_blocks.py tests/e2e/test_jinja.py \
		tests/e2e/test_logits.py::test_tiny_models_on_every_kernel_set \
		tests/e2e/test_tokenizer.py::test_ids_equal_the_oracles \
		tests/e2e/test_run.py::test_only_the_answer_goes_to_standard_output

build-fuzz: override GPU_TARGETS := none
build-fuzz: setup-fuzz
	@$(call configure,$@)
	@MAKEFLAGS=--no-print-directory cmake --build $@ -j $(JOBS) --target fuzzers </dev/null >&2

fuzz: build-fuzz .venv/test.installed
	FUZZ_SECONDS=$(FUZZ_SECONDS) HERON_BUILD=build-fuzz $(VENV)/pytest -m fuzz tests/e2e/test_fuzz.py

test-go: build-test .venv/test.installed build-go/bin/go
	HERON_BUILD=build-test $(VENV)/pytest -m go

test-containers: build-test .venv/test.installed build-compose/docker-compose
	HERON_BUILD=build-test $(VENV)/pytest -m containers

test-browser: build-test setup-browser .venv/browser.installed
	HERON_BUILD=build-test $(VENV)/pytest -m browser

test-router: build-test .venv/test.installed build-router/installed
	HERON_BUILD=build-test $(VENV)/pytest -m router

test-agents: build-test .venv/test.installed build-agents/installed
	HERON_BUILD=build-test $(VENV)/pytest -m agents

test-soak: build-test .venv/test.installed
	HERON_BUILD=build-test $(VENV)/pytest -m soak

test-released: build-test .venv/test.installed
	HERON_BUILD=build-test $(VENV)/pytest -m released

test-bundle: setup-test .venv/test.installed
	GPU_CACHE="$(GPU_CACHE)" JOBS=$(JOBS) $(VENV)/pytest -m bundle

ifeq ($(GPU_TARGETS),auto)
test-full test-amd-full bundle: GPU_TARGETS := all
endif
test-full: lint test test-amd test-amd-full test-go test-containers test-sanitize test-threads test-bundle
test-full: test-browser test-router test-agents test-soak test-released test-memory test-arm64 fuzz

lint: setup-lint .venv/lint.installed build-go/bin/go build-simcard/Makefile
	@$(call configure,build-test)
	@echo clang-format && $(VENV)/clang-format --dry-run --Werror $(C_FILES)
	$(VENV)/python scripts/check_layers.py
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy $(TYPED_PYTHON)
	@echo gofmt && unformatted=$$(build-go/bin/gofmt -l bindings/go) && ! echo "$$unformatted" | grep .
	$(DENO) fmt --check $(WEB_FILES)
	$(DENO) lint src/server/web
	$(DENO) check src/server/web/main.js
	shellcheck --external-sources $(SHELL_FILES)
	$(VENV)/hadolint docker/Dockerfile docker/rocm/Dockerfile
	@echo clang-tidy && echo $(TIDY_FILES) | xargs -n 1 -P $(JOBS) $(VENV)/clang-tidy --quiet -p build-test
	@echo tests/simcard/*.c | xargs -n 1 -P $(JOBS) $(VENV)/clang-tidy --quiet -p build-simcard

format: setup-test .venv/lint.installed build-go/bin/go
	@$(VENV)/clang-format -i $(C_FILES)
	$(VENV)/ruff check --select I --fix
	$(VENV)/ruff format
	$(DENO) fmt $(WEB_FILES)
	build-go/bin/gofmt -w bindings/go

# An earlier sudo leaves a manifest that only root can write. Only bash expands the ~ in PREFIX=~/.local.
install: build
	@rm -f build/install_manifest.txt
	cmake --install build --prefix "$(PREFIX:~/%=$(HOME)/%)"

# The script reads BUILD_DIR and the ROCM variables itself. A version that is merely in the environment, as in AMD's
# images, does not ask for a download.
ifeq ($(origin ROCM_VERSION),command line)
ROCM ?= therock
endif
bundle: setup-bundle
	@GPU_TARGETS="$(GPU_TARGETS)" GPU_CACHE="$(GPU_CACHE)" JOBS=$(JOBS) ROCM="$(ROCM)" packaging/bundle.sh

clean:
	rm -rf build build-test build-asan build-tsan build-fuzz build-arm64 build-bundle build-gpu
	rm -rf build-go build-compose build-router build-agents build-simcard

setup-build setup-bundle setup-test setup-lint setup-browser setup-fuzz setup-arm64:
	@PYTHON="$(PYTHON)" GPU_TARGETS="$(GPU_TARGETS)" scripts/setup.sh $(@:setup-%=%)

build-go/bin/go:
	@scripts/setup_go.sh

build-compose/docker-compose:
	@scripts/setup_compose.sh

build-arm64/sysroot: scripts/setup_arm64.sh
	@$<

build-simcard/Makefile: tests/simcard/conda.py .venv/simcard.installed
	$(VENV)/python $< build-simcard/rocm $(HIP_PACKAGES)
	cmake -S tests/simcard -B build-simcard -DCMAKE_TARGET_MESSAGES=OFF -DROCM="$(CURDIR)/build-simcard/rocm" \
		-DPYTHON="$(CURDIR)/$(VENV)/python" >/dev/null

build-router/installed: requirements/router.txt
	$(PYTHON) -m venv --clear build-router
	build-router/bin/pip install --quiet --disable-pip-version-check --no-deps -r $<
	@touch $@

build-agents/installed: requirements/agents.txt .venv/test.installed
	$(VENV)/pip install --quiet --disable-pip-version-check --no-deps --upgrade --target build-agents -r $<
	@touch $@

# The lists name every package, so pip resolves nothing, and trl does not bring torch.
.venv/test.installed: requirements/test.txt requirements/templates.txt
	$(PYTHON) -m venv --clear .venv
	$(VENV)/pip install --quiet --disable-pip-version-check --no-deps $(addprefix -r ,$^)
	@touch $@

.venv/lint.installed .venv/browser.installed .venv/simcard.installed: .venv/%.installed: requirements/%.txt .venv/test.installed
	$(VENV)/pip install --quiet --disable-pip-version-check --no-deps -r $<
	@touch $@
