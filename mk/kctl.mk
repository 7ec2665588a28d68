# kctl's manual page is made from the tables that its help comes from.

$(BUILD)/share/man/man1/kctl.1: $(BUILD)/bin/kctl
	$(RUN) $< help --manual >$@

all: $(BUILD)/share/man/man1/kctl.1
