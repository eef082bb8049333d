#!/bin/sh
# Stores what the release makes. The arguments are its `tutti` command and its checkout, as absolute paths.
set -eu
tutti=$1 checkout=$2
cd "$(dirname "$0")"
export TUTTI_CACHE="$(mktemp -d)"
trap 'rm -r "$TUTTI_CACHE"' EXIT

cp "$checkout/crates/tutti-c/include/tutti.h" .
mkdir library
cp "$checkout"/dsl-examples/*.tutti library

tune() { "$tutti" tune "$@" --world 2 --device cpu --dtype f32 --budget 1s -o table.json; }
tune all_reduce --sizes 1KiB --set threads=32 --set block=96 --set algorithm=one_shot --set protocol=packets
tune all_reduce --sizes 16KiB --set threads=64 --set block=384 --set algorithm=two_shot --set protocol=staged
tune mix.tutti --shape M=4,H=8 --set peer=0 --set threads=32 --set height=2 --set protocol=sentinel

compile() { "$tutti" compile "$@" --world 2 --dtype f32; }
compile all_reduce --target host --tuning table.json -o all_reduce
compile mix.tutti --set H=8 --target host --tuning table.json -o host
compile mix.tutti --set H=8 --target sm_80,gfx942 --set protocol=sentinel --set algorithm=one_shot -o gpu
