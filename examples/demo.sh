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
run tokbin build demo/code --from examples/data/code --tokenizer openai-community/gpt2
run cp examples/data/mix.json demo/
run tokbin ls demo
run tokbin verify demo
run python -c "import tokbin; print(tokbin.Loader(tokbin.Mixture.from_config('demo'), 8, 4).batch(0))"
