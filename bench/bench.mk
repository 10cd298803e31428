# The benchmarks. What they need ends up in $(BUILD), which can be copied to a machine with a GPU.

# Sections to run, such as `micro replay`; `bench/run.py --help` lists them. All by default.
SECTIONS ?=
# A folder of recorded jobs, as op,id,bytes CSV files.
TRACES ?= ../shared/traces
# The commit that the `baseline` section compares with: release 0.1.0.
BASELINE ?= 7a1fdc5

RMM_LIBRARIES  := $(BUILD)/bench/librmm.so $(BUILD)/bench/librapids_logger.so
BENCH_PROGRAMS := $(BUILD)/bench/pairs $(BUILD)/bench/replay

.PHONY: bench bench-baseline
bench: need-gpu ## measure every speed and memory target beside its peers; needs a GPU
	@$(SETUP) build
	$(MAKE) all sim $(BENCH_PROGRAMS) $(BUILD)/bench/api $(BUILD)/examples/sort \
	    $(if $(filter baseline,$(or $(SECTIONS),baseline)),bench-baseline)
	$(GPU_PYTHON) bench/run.py --build $(BUILD) --traces $(TRACES) $(SECTIONS)

bench-baseline: ## build the shim of the commit BASELINE, for bench to compare with
	@mkdir -p $(BUILD)/bench/baseline
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && \
	    git archive -o "$$source/all.tar" $(BASELINE) && tar -C "$$source" -xf "$$source/all.tar" && \
	    $(MAKE) -C "$$source" BUILD=build DEPS=$(abspath $(DEPS)) build/libmempool.so && \
	    cp "$$source/build/libmempool.so" $(BUILD)/bench/baseline

gpu-programs: $(BENCH_PROGRAMS) $(BUILD)/bench/api

# The simulated driver stands in at link time only.
$(BUILD)/bench/api: $(call objects,bench/api.c) $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(LINK) -o $@ $^

$(BENCH_PROGRAMS): $(BUILD)/bench/%: $(BUILD)/obj/bench/%.cu.o $(BUILD)/obj/bench/allocator.cu.o \
                   $(BUILD)/obj/bench/rmm_pool.o $(RMM_LIBRARIES)
	$(NVCC_BUILD) -o $@ $(filter %.o,$^) -L$(@D) -lrmm -Xlinker -rpath,'$$ORIGIN',-rpath-link,$(@D)

$(BUILD)/obj/bench/rmm_pool.o: bench/rmm_pool.cpp bench/allocator.hpp $(RMM_LIBRARIES) | need-nvcc
	@mkdir -p $(@D)
	$(NVCC_BUILD) -DNDEBUG -I$(DEPS)/rmm/librmm/include/rapids -isystem $(DEPS)/rmm/librmm/include \
	    -isystem $(DEPS)/rmm/rapids_logger/include -c -o $@ $<

$(RMM_LIBRARIES) &:
	@$(SETUP) bench
	@mkdir -p $(@D)
	cp $(DEPS)/rmm/*/lib64/*.so $(@D)
