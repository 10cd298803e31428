# A wheel for glibc 2.28, the oldest that mempool supports, built on a newer system against
# conda-forge's sysroot and static libraries. x86-64 only.

OLD_GLIBC   = $(abspath $(DEPS))/glibc-2.28
OLD_SYSROOT = $(OLD_GLIBC)/x86_64-conda-linux-gnu/sysroot
PORTABLE   := $(BUILD)/glibc-2.28

# conda-forge has no static jansson or ncurses, and no libcsv. The system's use nothing new of glibc,
# up to Debian 12 and Ubuntu 22.04.
SYSTEM_HEADERS  := jansson.h jansson_config.h csv.h rapidjson curses.h ncurses_dll.h unctrl.h
SYSTEM_ARCHIVES := jansson csv ncursesw tinfo stdc++
OLD_ARCHIVES    := archive dw elf zstd lzma z bz2 iconv

# -B, or the compiler would take the start files and libc that lie beside it.
MAKE_PORTABLE = $(MAKE) BUILD=$(PORTABLE) LDLIBS='-lzstd -llzma -lz -lbz2 -liconv' \
    CC='$(CC) --sysroot=$(OLD_SYSROOT) -B$(OLD_SYSROOT)/usr/lib64' \
    CPPFLAGS='-isystem $(PORTABLE)/links -isystem $(OLD_GLIBC)/include' \
    CFLAGS='$(CFLAGS) -Werror=implicit-function-declaration' \
    LDFLAGS='-L$(PORTABLE)/links -L$(OLD_SYSROOT)/lib64 -Wl,-z,defs'

.PHONY: dist-portable portable-links
dist-portable: portable-links ## build a wheel for glibc 2.28 and later in build/glibc-2.28/dist
	+$(MAKE_PORTABLE) dist

portable-links:
	@$(SETUP) build dist portable
	@mkdir -p $(PORTABLE)/links
	@ln -sf -t $(PORTABLE)/links $(SYSTEM_HEADERS:%=/usr/include/%) \
	    $(foreach name,$(SYSTEM_ARCHIVES),$$($(CC) -print-file-name=lib$(name).a)) \
	    $(OLD_ARCHIVES:%=$(OLD_GLIBC)/lib/lib%.a)
