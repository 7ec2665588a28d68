#!/bin/sh
# Usage: embed.sh [--paths] TABLE FILE... > table.c
# Prints C that defines `const struct embedded_file TABLE[]`. The assembler reads the files, so the object
# depends on them, and is compiled from the folder that this ran in. Files go by their bare names,
# or with --paths as they are given here.
set -eu
folder='*/'
if [ "$1" = --paths ]; then
    folder=
    shift
fi
table=$1
shift

printf '#include "kernels/jit/sources.h"\n\n'
index=0
for file; do
    symbol=${table}_$index
    printf '__asm__(".pushsection .rodata\\n.globl %s\\n.hidden %s\\n"\n' "$symbol" "$symbol"
    printf '        "%s: .incbin \\"%s\\"\\n.byte 0\\n.popsection");\n' "$symbol" "$file"
    printf 'extern const char %s[];\n\n' "$symbol"
    index=$((index + 1))
done

printf 'const struct embedded_file %s[] = {\n' "$table"
index=0
for file; do
    # shellcheck disable=SC2295 # $folder is a pattern
    printf '    {"%s", %s_%d, %d},\n' "${file##$folder}" "$table" "$index" "$(wc -c <"$file")"
    index=$((index + 1))
done
printf '    {NULL, NULL, 0},\n};\n'
