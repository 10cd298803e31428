# The second preload, which traces host memory. It finds libmempool.so beside itself.

all: $(BUILD)/libmempool-host.so

$(BUILD)/libmempool-host.so: $(call objects,$(wildcard interpose/host/*.c)) $(CORE) \
                             $(BUILD)/libmempool.so
	$(LINK) -shared -Wl,-soname,$(@F),-rpath,'$$ORIGIN',--exclude-libs,ALL,-z,nodelete,-z,now \
	    -o $@ $^ -ldl

# Or the compiler would assume that malloc touches none of that file's variables.
$(BUILD)/obj/interpose/host/malloc.o: PROJECT_CFLAGS += -fno-builtin
