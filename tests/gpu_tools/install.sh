#!/usr/bin/env bash
# Installs into build/nvidia all that lets the tests check the TensorRT side with no GPU.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$PWD/${VENV:-.venv}/bin/python
tools=$PWD/build/nvidia
cuda=$(dirname "$(sed -n 's/^#\$ _HERE_=//p' < <(nvcc --dryrun -E -x cu /dev/null 2>&1))")
mkdir -p "$tools/driver"
ln -sfn "$cuda" "$tools/cuda"

# Two of them have one module name, so each gets a folder.
unpack() {
    [ -d "$tools/$1" ] || "$python" -m pip install --quiet --no-deps --target "$tools/$1" "$2==$3" "$2-libs==$3" "$2-bindings==$3"
}
unpack lean10 tensorrt-lean-cu13 '10.16.*'
unpack lean11 tensorrt-lean-cu13 '11.4.*'
unpack rtx tensorrt-rtx-cu13 '1.7.*'

g++ -std=c++17 -shared -fPIC -Wl,-soname,libcuda.so.1 -I"$cuda/include" tests/gpu_tools/simulated_driver.cpp \
    -o "$tools/driver/libcuda.so.1"
ln -sf libcuda.so.1 "$tools/driver/libcuda.so"

if [ ! -d "$tools/pycuda" ]; then
    source=$(mktemp -d)
    trap 'rm -rf "$source"' EXIT
    PATH=$cuda/bin:$PATH "$python" -m pip download --quiet --no-deps --no-build-isolation \
        --dest "$source" pycuda==2026.1
    tar -xf "$source"/*.tar.gz -C "$source" --strip-components=1
    cat >"$source/siteconf.py" <<END
CUDA_ROOT = "$cuda"
CUDADRV_LIB_DIR = ["$tools/driver"]
CUDA_ENABLE_CURAND = False
CXXFLAGS = ["-O0", "-g0", "-w"]
END
    # As one file, Boost.Python's sources read its headers once, which halves the build.
    boost=$source/bpl-subset/bpl_subset/libs/python/src
    cat "$boost"/*.cpp "$boost"/*/*.cpp >"$source/joined.cpp"
    rm "$boost"/*.cpp "$boost"/*/*.cpp
    mv "$source/joined.cpp" "$boost"
    "$python" -m pip install --quiet --no-deps --no-build-isolation --target "$tools/pycuda" "$source"
fi
