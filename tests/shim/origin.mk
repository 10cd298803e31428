# What the tests of stacks, owners, tensors and scopes run.

ORIGIN_TESTS := $(BUILD)/tests/shim/origin
origin_source = tests/shim/origin/$(1)
PATCH_SOURCES := $(wildcard interpose/patch/bindings.* interpose/patch/library.*)
# The first and the last are not supported, and must get no frames.
PYTHON_NAMES := python3.9 python3.10 python3.11 python3.12 python3.13 python3.14 python3.15 \
                python3.13t python3.14t

.PHONY: origin-programs test-pythons
test-programs: origin-programs
gpu-programs: $(ORIGIN_TESTS)/ranges
origin-programs: $(addprefix $(ORIGIN_TESTS)/,callers callers-with-frame-pointers api ranges forks \
                   inlined library.so wide_library.so trampolines static_torch hook_targets.so \
                   bfc.so renamed_bfc.so imports-lazy imports-now imports-no-plt)

test-pythons: ## get each supported CPython from conda-forge, and test its stacks and holders
	@$(SETUP) build test pythons
	$(MAKE) all sim origin-programs
	TEST_PYTHONS='$(PYTHON_NAMES:%=$(abspath $(DEPS))/%/bin/python)' \
	    $(PYTEST) $(call origin_source,test_python_stacks.py) tests/shim/holders tests/shim/labels

# Tail calls would drop the frames that the tests look for.
BUILD_ORIGIN = mkdir -p $(@D) && $(LINK) $(PROJECT_CPPFLAGS) -g -Wl,--build-id -fno-optimize-sibling-calls -o $@ \
               $(filter %.c,$^) -Wl,-rpath,'$$ORIGIN' -L$(@D)
ORIGIN_NEEDS := $(call origin_source,device.h) $(BUILD)/sim/libcuda.so.1

$(ORIGIN_TESTS)/callers: $(call origin_source,callers.c) $(ORIGIN_NEEDS)
	$(BUILD_ORIGIN) -fomit-frame-pointer $(LINK_DRIVER) -ldl

$(ORIGIN_TESTS)/callers-with-frame-pointers: $(call origin_source,callers.c) $(ORIGIN_NEEDS)
	$(BUILD_ORIGIN) -O0 -no-pie -fno-omit-frame-pointer $(LINK_DRIVER) -ldl

$(addprefix $(ORIGIN_TESTS)/,ranges forks static_torch): $(ORIGIN_TESTS)/%: \
        $(call origin_source,%.c) $(ORIGIN_NEEDS)
	$(BUILD_ORIGIN) $(LINK_DRIVER) -ldl

$(ORIGIN_TESTS)/api: $(call origin_source,api.c) interpose/mempool.h $(ORIGIN_NEEDS)
	$(BUILD_ORIGIN) -fno-pie -no-pie $(LINK_DRIVER)

$(ORIGIN_TESTS)/inlined: $(call origin_source,inlined.cpp) interpose/mempool.h $(ORIGIN_NEEDS)
	@mkdir -p $(@D)
	$(CXX) $(PROJECT_CPPFLAGS) $(SANITIZE_FLAGS) -Wall -Wextra -O2 -g -Wl,--build-id -o $@ $< \
	    $(LINK_DRIVER)

$(ORIGIN_TESTS)/library.so: $(call origin_source,library.c) $(ORIGIN_NEEDS)
	$(BUILD_ORIGIN) -shared -DFRAME_BYTES=200 $(LINK_DRIVER)

$(ORIGIN_TESTS)/wide_library.so: $(call origin_source,library.c) $(ORIGIN_NEEDS)
	$(BUILD_ORIGIN) -shared -DFRAME_BYTES=2000 $(LINK_DRIVER)

$(ORIGIN_TESTS)/hook_targets.so: tests/shim/labels/hook_targets.c interpose/frameworks/abi/torch.h
	$(BUILD_ORIGIN) -shared

$(ORIGIN_TESTS)/trampolines: $(call origin_source,trampolines.cpp) \
                             $(call objects,$(call origin_source,trampolines_in_c.c))
	@mkdir -p $(@D)
	$(CXX) $(PROJECT_CPPFLAGS) $(SANITIZE_FLAGS) -Wall -Wextra -O2 -g -o $@ $^

$(ORIGIN_TESTS)/imports-lazy: LINKAGE := -Wl,-z,relro,-z,lazy
$(ORIGIN_TESTS)/imports-now: LINKAGE := -Wl,-z,relro,-z,now
$(ORIGIN_TESTS)/imports-no-plt: LINKAGE := -Wl,-z,relro,-z,lazy -fno-plt
$(ORIGIN_TESTS)/imports-%: $(call origin_source,imports.c) $(PATCH_SOURCES)
	$(BUILD_ORIGIN) $(LINKAGE) -ldl

$(ORIGIN_TESTS)/bfc.so: SIZE_METHOD := AllocatedSize
$(ORIGIN_TESTS)/renamed_bfc.so: SIZE_METHOD := ChunkSize
$(ORIGIN_TESTS)/bfc.so $(ORIGIN_TESTS)/renamed_bfc.so: $(call origin_source,bfc.cpp) $(ORIGIN_NEEDS)
	@mkdir -p $(@D)
	$(CXX) $(PROJECT_CPPFLAGS) $(SANITIZE_FLAGS) -Wall -Wextra -O1 -g -shared -fPIC -pthread \
	    -fvisibility=hidden -Wl,-z,relro -DSIZE_METHOD=$(SIZE_METHOD) -o $@ $< $(LINK_DRIVER)
