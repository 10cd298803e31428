# The second preload, which traces host memory. It finds libmempool.so beside itself.

all: $(BUILD)/libmempool-host.so

# libdl comes before the shim, or dlsym would get the shim's version, and seem to need glibc 2.34.
$(BUILD)/libmempool-host.so: $(call objects,$(wildcard interpose/host/*.c)) $(CORE) \
                             $(BUILD)/libmempool.so
	$(LINK) -shared -Wl,-soname,$(@F),-rpath,'$$ORIGIN',--exclude-libs,ALL,-z,nodelete,-z,now \
	    -o $@ $(filter-out %.so,$^) -ldl $(filter %.so,$^)

# Or the compiler would assume that malloc touches none of that file's variables.
$(BUILD)/obj/interpose/host/malloc.o: PROJECT_CFLAGS += -fno-builtin
# Or clang would inline our realloc, where the process's own is meant.
$(BUILD)/obj/interpose/host/malloc.o: PROJECT_CFLAGS += -fsemantic-interposition
