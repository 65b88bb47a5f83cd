#!/usr/bin/env bash
# Installs conda-forge's CPU builds of llama.cpp and Ollama in .tools, for the tests that run
# exported GGUF files. Each has a folder of its own, as their copies of ggml clash.
# It also installs llama.cpp's converter there, which runs in .venv.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
tools=$root/.tools

install() {
    local package=$1 program=$2 conda
    [[ -x $tools/$package/bin/$program ]] && return
    conda=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "This needs micromamba, mamba or conda on the path." >&2
        exit 1
    }
    "$conda" create --yes --quiet --prefix "$tools/$package" \
        --override-channels --channel conda-forge "$package=*=cpu*"
}

install llama.cpp llama-server
install ollama ollama
"$root/.venv/bin/python" -m gpudeck.backends.export.gguf.install "$tools/converter"
