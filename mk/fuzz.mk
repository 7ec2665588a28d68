# `make fuzz` runs the libFuzzer targets of tests/fuzz side by side, under ASan and UBSan, for FUZZ_SECONDS each.
# FUZZ='frames plans' picks some. Corpora, logs and crashing inputs stay in $(BUILD)/fuzz/found.

FUZZ ?= $(basename $(notdir $(wildcard tests/fuzz/*.c)))
FUZZ_SECONDS ?= 600
FUZZ_CC ?= clang

.PHONY: fuzz
fuzz:
	@$(MAKE) $(JOBS) BUILD=$(BUILD)/fuzz SANITIZE=1 CC='$(FUZZ_CC)' CFLAGS='-O1 -g -fsanitize=fuzzer-no-link' \
	    $(FUZZ:%=$(BUILD)/fuzz/fuzzers/%)
	@$(PYTHON) tests/fuzz/run.py $(BUILD)/fuzz $(FUZZ_SECONDS) $(FUZZ)

$(BUILD)/fuzzers/%: $(BUILD)/obj/tests/fuzz/%.o $(call archives,client/kctl/formats proto) \
    $(addprefix $(BUILD)/obj/kernels/jit/,arch_list.o target.o)
	$(LINK) -fsanitize=fuzzer $(LIBRARIES)
