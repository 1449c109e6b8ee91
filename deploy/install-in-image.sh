#!/bin/sh
# The Dockerfile runs this on top of one of vLLM's images.
set -eu

build=$(mktemp -d)
cp -r /source/. "$build"
# With no extra, so that the image keeps its own vLLM and torch.
PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir "$build"
rm -r "$build"

# Group 0, so that a cluster may choose any user id.
install -d -o 2000 -g 0 -m 0770 /cache
