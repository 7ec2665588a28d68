# `make bench` races the rivals, and needs a GPU and a toolkit with cuBLASLt. Its tables go to $(BUILD)/bench.

CUBLASLT := $(firstword $(wildcard $(addsuffix /libcublasLt.so,$(CUDA_INCLUDE)/../lib64 $(CUDA_INCLUDE)/../lib)))
WITH_CUBLASLT = $(CUBLASLT) -Wl,-rpath,$(abspath $(dir $(CUBLASLT)))
RIVAL := $(call objects,tests/bench/rival)
BENCH_PROGRAMS := $(BUILD)/bench/kernel-bench
BENCH = GEMMD_BUILD=$(BUILD) PYTHONPATH=tests $(BENCH_PYTHON) tests/bench

.PHONY: bench bench-programs bench-kernels
bench: bench-kernels
bench-kernels: bench-programs
	$(BENCH)/kernels.py race $(BENCH_FLAGS)

ifdef CUBLASLT
TEST_PROGRAMS += $(BENCH_PROGRAMS)
bench-programs: $(BENCH_PROGRAMS)
else
bench-programs:
	$(error the benchmarks need cuBLASLt: set CUDA_HOME to a CUDA toolkit)
endif

$(BUILD)/bench/kernel-bench: $(call objects,tests/bench/race tests/gpu/harness) $(RIVAL) \
    $(call archives,kernels/jit client/kctl)
	$(LINK) $(WITH_CUBLASLT) $(LIBRARIES)
