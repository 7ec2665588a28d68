# `make bench` races the rivals, and needs a GPU and a toolkit with cuBLASLt. Its tables go to $(BUILD)/bench.

CUBLASLT := $(firstword $(wildcard $(addsuffix /libcublasLt.so,$(CUDA_INCLUDE)/../lib64 $(CUDA_INCLUDE)/../lib)))
WITH_CUBLASLT = $(CUBLASLT) -Wl,-rpath,$(abspath $(dir $(CUBLASLT)))
RIVAL := $(call objects,tests/bench/rival)
BENCH_PROGRAMS := $(addprefix $(BUILD)/bench/,kernel-bench service-bench first-gemmd first-cublaslt)
BENCH = GEMMD_BUILD=$(BUILD) PYTHONPATH=tests $(BENCH_PYTHON) tests/bench

.PHONY: bench bench-programs bench-kernels bench-cliffs bench-service bench-sm80 bench-tuning
bench: bench-kernels bench-cliffs bench-service bench-tuning
bench-kernels: bench-programs
	$(BENCH)/kernels.py race $(BENCH_FLAGS)
	$(BENCH)/figures.py $(BUILD)/bench/race.tsv --chart $(BUILD)/bench/race.svg >$(BUILD)/bench/race.md
bench-cliffs: bench-programs
	$(BENCH)/kernels.py race --shapes tests/bench/cliffs.tsv -o $(BUILD)/bench/cliffs.tsv
	$(BENCH)/kernels.py sweep
	$(BENCH)/kernels.py sweep --shapes tests/bench/decode.tsv -o $(BUILD)/bench/decode.tsv
# On Hopper, the family that serves other GPUs.
bench-sm80: bench-programs
	$(BENCH)/kernels.py race --target 9.0 --rows square/bf16/rc/4096x4096x4096 -o $(BUILD)/bench/sm80.tsv
bench-service: all bench-programs
	$(BENCH)/service.py $(call SAVED_AS,service)
	$(BENCH)/load.py $(call SAVED_AS,load)
bench-tuning: all bench-programs
	$(BENCH)/tuning.py $(TUNING_FLAGS)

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

$(BUILD)/bench/service-bench: $(call objects,tests/bench/service) $(BUILD)/obj/tests/gpu/harness/program.o $(RIVAL) \
    $(call archives,client/kctl)
	$(LINK) $(WITH_CUBLASLT) $(LIBRARIES)

FIRST := $(BUILD)/obj/tests/bench/first

$(BUILD)/bench/first-gemmd: $(FIRST)/main.o $(FIRST)/gemmd.o $(LIBGEMMD)
	$(LINK) $(WITH_LIBGEMMD) $(LIBC)

$(BUILD)/bench/first-cublaslt: $(FIRST)/main.o $(FIRST)/cublaslt.o $(RIVAL) $(call archives,kernels/launch)
	$(LINK) $(WITH_CUBLASLT) $(LIBC)

# A benchmark's table is kept for bench-publish, which writes it into docs/performance.md.
SAVED_AS = >$(BUILD)/bench/$(1).txt; status=$$?; cat $(BUILD)/bench/$(1).txt; exit $$status
.PHONY: bench-folder bench-publish
bench-blas bench-cold bench-exec bench-experts bench-pytorch: bench-folder
bench-folder:
	@mkdir -p $(BUILD)/bench
bench-publish:
	$(BENCH)/publish.py $(BUILD)/bench
