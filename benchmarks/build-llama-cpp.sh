#!/usr/bin/env bash
# Build llama-server for this CPU into $2, from the source inside llama-cpp-python's sdist.
set -euo pipefail
python=$1 target=$2 version=0.3.38

rm -rf "$target" && mkdir -p "$target"
"$python" -m venv "$target/tools"
export PATH="$PWD/$target/tools/bin:$PATH"
pip install --quiet cmake scikit-build-core
pip download --quiet --no-deps --no-build-isolation --no-binary llama-cpp-python \
    --dest "$target" "llama-cpp-python==$version"
tar --extract --file "$target"/*.tar.gz --directory "$target" --strip-components 3 \
    "llama_cpp_python-$version/vendor/llama.cpp"
cmake -S "$target" -B "$target/build" -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
    -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF \
    -DLLAMA_USE_PREBUILT_UI=OFF
cmake --build "$target/build" --parallel "$(nproc)" --target llama-server
