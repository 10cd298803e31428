# The tests again with the other compiler, the oldest glibc and the other processor.

.PHONY: test-clang test-glibc test-aarch64
test-clang: ## build with clang, warnings as errors, and run the unit and stack tests
	@$(SETUP) build test clang
	$(MAKE) BUILD=$(BUILD)/clang CC=clang CXX=clang++ CFLAGS='$(CFLAGS) -Werror' test-programs test-unit
	TEST_BUILD_DIR=$(abspath $(BUILD))/clang $(PYTHON) -m pytest -q tests/shim/origin

# On this system's glibc the wheel is tested like any other.
test-glibc: dist-portable ## build the wheel for glibc 2.28, and run a job on that glibc
	@$(SETUP) test
	+$(MAKE_PORTABLE) $(PORTABLE)/examples/batches
	OLD_SYSROOT=$(OLD_SYSROOT) TEST_BUILD_DIR=$(abspath $(PORTABLE)) \
	    $(PYTHON) -m pytest -q tests/install -k 'wheel or old_glibc'

ARM_ROOT = $(abspath $(DEPS))/arm64
# With signed return addresses, as newer distributions build.
MAKE_AARCH64 = $(MAKE) BUILD=$(BUILD)/aarch64 AR=aarch64-linux-gnu-ar \
    CFLAGS='$(CFLAGS) -Werror -mbranch-protection=standard' \
    CC='aarch64-linux-gnu-gcc --sysroot=$(ARM_ROOT)' CXX='aarch64-linux-gnu-g++ --sysroot=$(ARM_ROOT)'

# Emulation is slow, so these are the shim tests that reach code written for one processor.
AARCH64_TESTS ?= tests/shim/origin tests/shim/test_processes.py tests/shim/test_example.py \
                 tests/shim/trace/test_host.py
# These start x86-64 programs, or count the process's threads, of which qemu adds one.
NOT_UNDER_QEMU := everyday_programs or holds_the_loaders_lock or keep_a_finished_program_alive

test-aarch64: ## cross-build for AArch64, and test it under qemu-user
	@$(SETUP) build test aarch64
	+$(MAKE_AARCH64) test-programs $(UNIT_TESTS:$(BUILD)/%=$(BUILD)/aarch64/%)
	+scripts/with-aarch64 $(ARM_ROOT) $(MAKE_AARCH64) test-unit
	TEST_PYTHON=$(ARM_ROOT)/usr/bin/python3 TEST_BUILD_DIR=$(abspath $(BUILD))/aarch64 \
	    STRIP=aarch64-linux-gnu-strip scripts/with-aarch64 $(ARM_ROOT) \
	    $(PYTHON) -m pytest -q $(AARCH64_TESTS) -k 'not ($(NOT_UNDER_QEMU))'
