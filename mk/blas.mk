# The drop-in BLAS, unchanged programs for its tests, and its part of `make bench`.

# It holds its own copy of libgemmd, so that it is one file to preload or to mount in a container. Nothing from an
# archive is exported, which leaves just the functions that exports.c makes from the table of routines.
$(BUILD)/lib/libgemmd_blas.so: $(call objects,client/blas) $(call archives,$(uses.client/blas))
	$(LINK_SHARED) -Wl,--exclude-libs,ALL $(MSGPACK_STATIC) $(LIBC)

# A tail call may write to argument slots that a caller in C never pushed.
$(BUILD)/obj/client/blas/exports.o: private ALL_CFLAGS += -fno-optimize-sibling-calls

NETLIB := $(firstword $(wildcard /usr/lib/*/blas/xblat3d))
TEST_PROGRAMS += $(if $(NETLIB),$(BUILD)/tests/blas/xblat3d $(BUILD)/tests/blas/reference/libopenblas.so.0) \
    $(if $(shell command -v gfortran),$(BUILD)/tests/blas/product \
        $(if $(call find_library,libscalapack-openmpi.so),$(BUILD)/tests/blas/scalapack))

# With the libraries that they need, so that the build folder can be taken to a machine that has a GPU.
$(BUILD)/tests/blas/xblat3d: $(NETLIB)
	$(RUN) cp -L $(addprefix $(<D)/,xblat3? x?cblat3 ?blat3.in ?in3 libblas.so.3) \
	    $$(ldd $< | awk '/libgfortran|libquadmath/ { print $$3 }') $(@D)

$(BUILD)/tests/blas/product: tests/blas/product.f90
	$(RUN) gfortran -O1 -Wall $< -l:libblas.so.3 -o $@

$(BUILD)/tests/blas/scalapack: tests/blas/scalapack.f90
	$(RUN) gfortran -O1 -Wall $< -lscalapack-openmpi -o $@

# Two BLAS libraries with the same names and different integers, and programs that call them.
TEST_PROGRAMS += $(addprefix $(BUILD)/tests/blas/,guest plugin32.so plugin64.so host64.so)
STAND_IN = $(RUN) $(CC) $(SOURCE_FLAGS) -O1 -foptimize-sibling-calls -fPIC -o $@ $(filter %.c,$^) -L$(@D) -Wl,--no-as-needed,-rpath,'$$ORIGIN' \
    $(addprefix -l:,$(notdir $(filter %.so,$^))) $(LIBC)

$(BUILD)/tests/blas/stand_in%.so: tests/blas/stand_in.c tests/blas/stand_in.h
	$(STAND_IN) -shared -DINTEGER_BITS=$*

$(BUILD)/tests/blas/plugin%.so: tests/blas/plugin.c $(BUILD)/tests/blas/stand_in%.so
	$(STAND_IN) -shared -DINTEGER_BITS=$*

# The plug-in names no BLAS, and takes that of the library which needs it.
$(BUILD)/tests/blas/unlinked64.so: tests/blas/plugin.c tests/blas/stand_in.h
	$(STAND_IN) -shared -DINTEGER_BITS=64

$(BUILD)/tests/blas/host64.so: $(BUILD)/tests/blas/unlinked64.so $(BUILD)/tests/blas/stand_in64.so
	$(STAND_IN) -shared

$(BUILD)/tests/blas/guest: tests/blas/guest.c $(BUILD)/tests/blas/stand_in32.so
	$(STAND_IN)

$(BUILD)/tests/blas/reference/libopenblas.so.0: tests/blas/thread_count.c $(BUILD)/tests/blas/xblat3d
	$(STAND_IN) -shared -L$(@D)/.. -l:libblas.so.3 -Wl,-rpath,'$$ORIGIN/..'

.PHONY: bench bench-blas
bench: bench-blas
bench-blas: all
	$(BENCH)/blas.py $(call SAVED_AS,blas)
	$(BENCH)/blas_routines.py $(call SAVED_AS,blas_routines)
	GEMMD_BUILD=$(BUILD) PYTHONPATH=tests:client/python $(BENCH_PYTHON) tests/bench/blas_emulation.py \
	    $(call SAVED_AS,blas_emulation)
	$(BENCH)/blas_programs.py $(call SAVED_AS,blas_programs)

# These files expand one macro hundreds of times. Describing or exploring every copy in full would take minutes.
$(ENTRY_POINTS): private ALL_CFLAGS += -g0
tidy/client/blas/exports.c tidy/client/blas/lapack_exports.c: TIDY_NODES = 500
