#!/bin/sh
# Usage: deps.sh FOLDER build|test|lint|deb...
# Installs what those jobs need and this machine lacks, and says so. Only Debian packages go outside FOLDER.
set -eu
deps=$1
shift
pip="$deps/venv/bin/python -m pip --quiet --disable-pip-version-check"

is_installed() {
    dpkg-query -W -f '${Status}\n' "$1" 2>/dev/null | grep -q 'ok installed'
}

# Each argument is a package, or several joined by commas of which any one will do.
need_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "deps: this is not Debian or Ubuntu, so see to the equivalents of these yourself: $*"
        return
    fi
    missing=
    for choices; do
        for package in $(echo "$choices" | tr , ' '); do
            if is_installed "$package"; then continue 2; fi
        done
        missing="$missing $choices"
    done
    [ -n "$missing" ] || return 0
    echo "deps: installing Debian packages:$(echo "$missing" | sed 's/,[^ ]*//g')"
    apt="env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300"
    [ "$(id -u)" = 0 ] || apt="sudo $apt"
    $apt update || echo "deps: going on with the package lists as they are"
    # shellcheck disable=SC2046
    $apt install -y --no-install-recommends $(for choices in $missing; do first_on_offer "$choices"; done) >/dev/null
}

first_on_offer() {
    for package in $(echo "$1" | tr , ' '); do
        if LC_ALL=C apt-cache policy "$package" | grep -q 'Candidate: [0-9]'; then break; fi
    done
    echo "$package"
}

need_venv() {
    [ ! -x "$deps/venv/bin/pip" ] || return 0
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3 python3-venv
    echo "deps: making a Python environment in $deps/venv"
    python3 -m venv "$deps/venv"
}

need_requirements() {
    need_venv
    stamp=$deps/venv/installed-$(echo "$1" | tr / -)
    ! cmp -s "$1" "$stamp" || return 0
    echo "deps: installing the Python packages of $1 in $deps/venv"
    $pip install -r "$1"
    cp "$1" "$stamp"
}

# Usage: take_from_wheel REQUIREMENT PATTERN FOLDER. The folder appears whole or not at all.
take_from_wheel() {
    [ ! -d "$3" ] || return 0
    need_venv
    echo "deps: fetching NVIDIA's $1 into $3"
    scratch=$deps/unpacking
    rm -rf "$scratch"
    $pip install --no-deps --no-compile --target "$scratch/wheel" "$1"
    mkdir -p "$scratch/kept" "$(dirname "$3")"
    find "$scratch/wheel" -name "$2" ! -name '*.alt.*' -exec mv {} "$scratch/kept" \;
    mv "$scratch/kept" "$3"
    rm -rf "$scratch"
}

need_nvrtc() {
    case $1 in
    11.*) wheel=nvidia-cuda-nvrtc-cu11 ;;
    12.*) wheel=nvidia-cuda-nvrtc-cu12 ;;
    *) wheel=nvidia-cuda-nvrtc ;;
    esac
    take_from_wheel "$wheel==$1" 'libnvrtc*.so*' "$deps/nvrtc/${1%.*}"
}

need_cuda() {
    toolkit=/usr/local/cuda
    [ ! -f "${CUDA_HOME:-$toolkit}/include/cuda.h" ] || toolkit=${CUDA_HOME:-$toolkit}
    version=$(sed -n 's/^#define CUDA_VERSION //p' "$toolkit/include/cuda.h" 2>/dev/null || true)
    [ "${version:-0}" -ge 12040 ] || take_from_wheel nvidia-cuda-runtime-cu12==12.8.90 cuda.h "$deps/cuda/include"
    # 12.8 serves every GPU from Maxwell to Blackwell, on any driver from 525.
    ls "$toolkit"/lib*/libnvrtc.so.* >/dev/null 2>&1 || need_nvrtc 12.8.93
}

for job; do
    case $job in
    build)
        need_packages gcc libc6-dev libsystemd-dev libuv1-dev libmsgpack-c-dev,libmsgpack-dev libsqlite3-dev \
            libinih-dev libjansson-dev libxxhash-dev libcsv-dev libarchive-dev nettle-dev libzstd-dev liblzma-dev \
            libbz2-dev zlib1g-dev libopenblas0-pthread,libopenblas0-openmp,libopenblas0-serial
        need_cuda
        ;;
    test)
        need_packages g++ gfortran git groff-base pkg-config,pkgconf cmake dpkg-dev lintian libcmocka-dev libblas-test libblas3 \
            liblapack-test octave r-base-core libscalapack-openmpi-dev openmpi-bin systemd clang libclang-rt-dev
        need_requirements tests/requirements.txt
        for version in 11.8.89 12.0.76 12.4.127 12.8.93 13.0.88; do need_nvrtc $version; done
        ;;
    deb)
        need_packages dpkg-dev
        ;;
    lint)
        need_packages clang-format clang-tidy libcmocka-dev
        need_requirements .ci/requirements.txt
        ;;
    esac
done
