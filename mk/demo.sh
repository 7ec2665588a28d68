#!/bin/sh
# Usage: demo.sh BUILD CACHE
# A verified product through a daemon of its own. The cache stays, so a second run shows a hit.
set -eu
build=$1
scratch=$(mktemp -d)
export GEMMD_SOCKET="$scratch/gemmd.sock" GEMMD_AUTOSTART=0

show() {
    printf '\n$ kctl %s\n' "$*"
    "$build/bin/kctl" "$@"
}

"$build/bin/gemmd" --cache "$2" --set warm=off 2>"$scratch/log" &
daemon=$!
trap 'kill $daemon 2>/dev/null && wait $daemon; rm -rf "$scratch"' EXIT
trap 'exit 1' INT TERM
until [ -S "$GEMMD_SOCKET" ]; do
    kill -0 $daemon 2>/dev/null || { cat "$scratch/log" >&2 && exit 1; }
    sleep 0.05
done

show run gemm --m=1024 --n=1024 --k=1024 --A=f16:row --B=f16:row --dist=ones --verify
if "$build/bin/kctl" run gemm --m=1 --n=1 --k=1 --json | grep -q '"device": *"cpu"'; then
    printf '\nThere is no GPU here, so that ran on the CPU device. A Hopper kernel can still be compiled:\n'
    kernel=$("$build/bin/kctl" kernels --arch 9.0a | grep -o "sm90_f16_rr_[a-z0-9_]*" | sed -n 1p)
    show compile --arch 9.0a --kernels "$kernel"
    show cache list
fi
