# The simulated driver, for the tests and the demo. It is never installed.

SIM     := $(BUILD)/sim/libcuda.so.1
OLD_SIM := $(BUILD)/sim/12.0/libcuda.so.1
SIM_OBJECTS := $(call objects,$(filter-out %/version.c,$(wildcard tests/simgpu/*.c)) \
                              base/addr_map.c base/units.c)

# Links a program to libcuda.so.1; LD_LIBRARY_PATH then picks the real or the simulated one.
LINK_DRIVER := -L$(BUILD)/sim -lcuda

# -Bsymbolic: like the real driver, it calls and hands out its own functions, never a preload's.
LINK_SIM = $(LINK) $(PROJECT_CPPFLAGS) -shared -Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete \
           -o $@ $(filter %.c %.o,$^) -lm

.PHONY: sim
sim: $(SIM) $(BUILD)/sim/nvidia-smi
test-programs: sim $(OLD_SIM)

$(BUILD)/sim/nvidia-smi: $(call objects,tests/simgpu/smi/main.c) | $(SIM)
	$(LINK) -o $@ $^ $(LINK_DRIVER)

$(SIM): tests/simgpu/version.c $(SIM_OBJECTS)
	@mkdir -p $(@D)
	$(LINK_SIM)
	ln -sf libcuda.so.1 $(@D)/libcuda.so
	ln -sf libcuda.so.1 $(@D)/libnvidia-ml.so.1

$(OLD_SIM): tests/simgpu/version.c $(SIM_OBJECTS) tests/simgpu/cuda-12.0.map
	@mkdir -p $(@D)
	$(LINK_SIM) -DSIMULATED_VERSION=12000 -Wl,--version-script,$(filter %.map,$^)
