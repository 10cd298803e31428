# The unit and shim tests again, in builds of their own with the sanitizers.

.PHONY: test-sanitizers test-asan test-asan-torch test-tsan asan-runtime
test-sanitizers: ## run the unit and shim tests under ASan with UBSan, and under TSan
	@$(SETUP) build test
	$(MAKE) test-asan
	$(MAKE) test-asan-torch
	$(MAKE) test-tsan

test-asan test-asan-torch: SANITIZERS := address,undefined
test-tsan: SANITIZERS := thread

# GCC 12's ASan runtime doesn't lock its allocator for fork, so the child of a threaded process can
# hang in malloc. A newer one has the same interface, and does.
test-asan test-asan-torch: asan-runtime
test-asan test-asan-torch: SANITIZER_LDFLAGS := -Wl,-rpath,$(abspath $(DEPS))/asan/lib
asan-runtime:
	@$(SETUP) asan

# A random layout takes up to two thirds of the addresses that TSan leaves for the arenas.
test-tsan: LAUNCHER := setarch --addr-no-randomize

# The example and the jobs of test_swap.py fill gigabytes, which takes minutes under TSan.
test-tsan: export PYTEST_ADDOPTS += --ignore tests/shim/test_example.py \
    --ignore tests/shim/test_swap.py -k 'not an_unpooled_run'

# The shim tests run Python and forked children, which leak by design; tests that don't turn the
# check back on. They also start a writer in a forked child, and call CUDA in signal handlers.
test-asan test-tsan: test-%:
	$(LAUNCHER) $(MAKE) $(SANITIZED_BUILD) test-unit
	ASAN_OPTIONS=detect_leaks=0 \
	TSAN_OPTIONS='atexit_sleep_ms=0 die_after_fork=0 report_signal_unsafe=0 suppressions=$(abspath tests/tsan.suppressions)' \
	    $(LAUNCHER) $(MAKE) $(SANITIZED_BUILD) test-shim

# Only a real PyTorch reaches the tensor hooks and the replaced allocator.
test-asan-torch: test-%-torch:
	ASAN_OPTIONS=detect_leaks=0 PYTEST_ADDOPTS='--ignore tests/versions/test_driver_calls.py' \
	    $(MAKE) $(SANITIZED_BUILD) TORCH=newest test-versions

SANITIZED_BUILD = BUILD=$(BUILD)/$* SANITIZE=$(SANITIZERS) CFLAGS='-O1 -g' \
    LDFLAGS='$(LDFLAGS) $(SANITIZER_LDFLAGS)'
