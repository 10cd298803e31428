# The programs behind the tests of swapping.

SWAP_PROGRAMS := $(addprefix $(BUILD)/tests/shim/swap/,job edges host)

test-programs: $(SWAP_PROGRAMS)
gpu-programs: $(BUILD)/tests/shim/swap/job

$(BUILD)/tests/shim/swap/job: $(call objects,$(wildcard tests/shim/swap/job_*.c))
$(BUILD)/tests/shim/swap/host: $(call objects,tests/shim/control/fake_cgroups.c)

# -rdynamic, since `host` stands in for some of the C library.
$(SWAP_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o | $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) -rdynamic -o $@ $^ $(LINK_DRIVER)

NCCL_TESTS := $(BUILD)/tests/shim/swap/nccl
NCCL_WAYS  := directly registering unknown profiling address lookup

test-programs: $(NCCL_WAYS:%=$(NCCL_TESTS)/%.so) \
               $(addprefix $(NCCL_TESTS)/,job static_job bound_now.so embedding.so other_copy.so) \
               $(addprefix $(NCCL_TESTS)/,resolve half_loaded.so)

BUILD_NCCL = mkdir -p $(@D) && $(LINK) $(PROJECT_CPPFLAGS) -o $@ $(filter %.c,$^) \
             -Wl,-rpath,'$$ORIGIN' -L$(@D) $(LINK_DRIVER) -ldl
nccl_sources = $(addprefix tests/shim/swap/nccl/,$(1) fake.h) $(BUILD)/sim/libcuda.so.1

$(NCCL_TESTS)/libnccl.so.2 $(NCCL_TESTS)/libnccl-copy.so.2: $(call nccl_sources,fake.c)
	$(BUILD_NCCL) -shared -Wl,-soname,$(@F)
$(NCCL_WAYS:%=$(NCCL_TESTS)/%.so): $(call nccl_sources,caller.c) $(NCCL_TESTS)/libnccl.so.2
	$(BUILD_NCCL) -shared -DWAY=$(basename $(@F)) -l:libnccl.so.2 -Wl,-z,lazy
$(NCCL_TESTS)/bound_now.so: $(call nccl_sources,caller.c) $(NCCL_TESTS)/libnccl.so.2
	$(BUILD_NCCL) -shared -l:libnccl.so.2 -Wl,-z,relro,-z,now
$(NCCL_TESTS)/other_copy.so: $(call nccl_sources,caller.c) $(NCCL_TESTS)/libnccl-copy.so.2
	$(BUILD_NCCL) -shared -l:libnccl-copy.so.2
$(NCCL_TESTS)/embedding.so: $(call nccl_sources,caller.c fake.c)
	$(BUILD_NCCL) -shared
$(NCCL_TESTS)/job: $(call nccl_sources,job.c)
	$(BUILD_NCCL)
$(NCCL_TESTS)/static_job: $(call nccl_sources,job.c caller.c fake.c)
	$(BUILD_NCCL)
$(NCCL_TESTS)/half_loaded.so: $(call nccl_sources,half_loaded.c) $(NCCL_TESTS)/libnccl.so.2
	$(BUILD_NCCL) -shared -l:libnccl.so.2 -Wl,-z,lazy -fno-sanitize=all
$(NCCL_TESTS)/resolve: $(call nccl_sources,resolve.c) $(PATCH_SOURCES)
	$(BUILD_NCCL)
