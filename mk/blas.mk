# Unchanged programs for the BLAS tests, and the shim's part of `make bench`.

NETLIB := $(firstword $(wildcard /usr/lib/*/blas/xblat3d))
TEST_PROGRAMS += $(if $(NETLIB),$(BUILD)/tests/blas/xblat3d) \
    $(if $(shell command -v gfortran),$(BUILD)/tests/blas/product \
        $(if $(call find_library,libscalapack-openmpi.so),$(BUILD)/tests/blas/pdgemm))

# With the libraries that they need, so that the build folder can be taken to a machine that has a GPU.
$(BUILD)/tests/blas/xblat3d: $(NETLIB)
	$(RUN) cp -L $(addprefix $(<D)/,xblat3? x?cblat3 ?blat3.in ?in3 libblas.so.3) \
	    $$(ldd $< | awk '/libgfortran|libquadmath/ { print $$3 }') $(@D)

$(BUILD)/tests/blas/product: tests/blas/product.f90
	$(RUN) gfortran -O1 -Wall $< -l:libblas.so.3 -o $@

$(BUILD)/tests/blas/pdgemm: tests/blas/pdgemm.f90
	$(RUN) gfortran -O1 -Wall $< -lscalapack-openmpi -o $@

.PHONY: bench bench-blas
bench: bench-blas
bench-blas: all
	GEMMD_BUILD=$(BUILD) PYTHONPATH=tests $(BENCH_PYTHON) tests/bench/blas.py
