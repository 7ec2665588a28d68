#!/bin/sh
# Prints the C source that defines kernels/embedded.h for the given files.
set -eu
echo '#include "kernels/embedded.h"'
echo 'const struct embedded_file embedded_files[] = {'
for file; do
    printf '{"%s", ""\n' "$file"
    od -An -v -to1 "$file" | sed 's/ /\\/g; s/.*/"&"/'
    printf ', %d},\n' "$(wc -c <"$file")"
done
echo '{0}};'
