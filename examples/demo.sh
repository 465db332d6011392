#!/usr/bin/env bash
# Builds a small corpus in demo/ on a local Ray, and reads it back. `make demo` runs this.
set -euo pipefail
cd "$(dirname "$0")/.."

run() {
    local shown=() word
    for word in "$@"; do [[ $word == *[\ \(]* ]] && shown+=("\"$word\"") || shown+=("$word"); done
    printf '\n$ %s\n' "${shown[*]}"
    "$@"
}

export AWS_EC2_METADATA_DISABLED=true
run rm -rf demo
run tokbin build demo/prose --from examples/data/prose --tokenizer openai-community/gpt2 \
    --executor ray --workers 2 --unit-size 64K
run python -c "import tokbin; prose = tokbin.read_source('demo/prose'); print(prose, prose.doc(0)[:12], prose[:64].reshape(4, 16), sep='\n')"
