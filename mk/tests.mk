# The programs that tests run.

UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/unit/%,$(wildcard tests/unit/test_*.c))
FAKE_DRIVER := $(BUILD)/tests/fake_driver/libcuda.so.1
# A fragment adds its own with TEST_PROGRAMS +=.
TEST_PROGRAMS += $(BUILD)/tests/gemmd-hooks $(FAKE_DRIVER) \
    $(patsubst tests/programs/%.c,$(BUILD)/tests/%,$(wildcard tests/programs/*.c)) \
    $(patsubst tests/preload/%.c,$(BUILD)/tests/%.so,$(wildcard tests/preload/*.c))

.PHONY: test-programs unit-tests fake-driver
test-programs: all $$(TEST_PROGRAMS)
unit-tests: $(UNIT_TESTS)
fake-driver: $(FAKE_DRIVER)

# `make test_frame` builds and runs tests/unit/test_frame.c.
$(notdir $(UNIT_TESTS)): %: $(BUILD)/tests/unit/%
	GEMMD_BUILD=$(BUILD) $<

# A unit test links the folders whose headers it includes, and the other files of tests/unit.
included_parts = proto $(foreach part,$(PARTS),$(if $(findstring include "$(part)/,$(file <$(1))),$(part)))
UNIT_SUPPORT := $(filter-out $(BUILD)/obj/tests/unit/test_%,$(call objects,tests/unit))

$(UNIT_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/obj/tests/unit.a $$(call archives,$$(call included_parts,$$*.c))
	$(LINK) -lcmocka $(LIBRARIES)

$(BUILD)/obj/tests/unit.a: $(UNIT_SUPPORT)
	@mkdir -p $(@D); rm -f $@; $(AR) rcsT $@ $^

$(BUILD)/tests/%: $(BUILD)/obj/tests/programs/%.o $(LIBGEMMD) | $(CUDA_STUB)
	$(LINK) $(WITH_LIBGEMMD) $(CUDA_STUB) $(LIBC)

$(BUILD)/obj/tests/preload/%.o: private ALL_CFLAGS += -fvisibility=default
$(BUILD)/tests/%.so: $(BUILD)/obj/tests/preload/%.o
	$(LINK_SHARED) $(LIBC)

$(BUILD)/obj/tests/fake_driver/multiply.o: private ALL_CFLAGS += -O3
$(FAKE_DRIVER): $(call objects,tests/fake_driver) $(call archives,kernels/plan)
	$(LINK_SHARED) -Wl,-Bsymbolic $(LIBC)

# gemmd with GEMMD_TEST_HOOKS defined. Only the sources that name it are compiled again.
HOOKED := $(sort daemon/main.c $(shell grep -rl --include='*.c' GEMMD_TEST_HOOKS daemon cache kernels proto 2>/dev/null))

$(BUILD)/hooks/%.o: %.c $(BUILD)/obj/flags
	$(COMPILE) -DGEMMD_TEST_HOOKS

$(BUILD)/tests/gemmd-hooks: $(HOOKED:%.c=$(BUILD)/hooks/%.o) $$(call archives,daemon)
	$(LINK_DAEMON)
