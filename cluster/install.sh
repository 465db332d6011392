#!/usr/bin/env bash
# Installs the checkout that holds this file into ~/tokbin-venv, and puts that on PATH. Every node runs it.
# Needs a C++17 compiler, and Python 3.11 to 3.14 with its headers and venv; PYTHON names another than python3.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
venv=$HOME/tokbin-venv

[ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"

# A node that quietly lacked the kernel would be up to 100 times slower.
# The constraints give all nodes one Ray and one tokenizers, whenever they join. ray[default] brings the job server.
TOKBIN_REQUIRE_KERNEL=1 "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
    --constraint "$checkout/constraints.txt" "${checkout}[build]" 'ray[default]'

# Ray reads ~/.bashrc before each command, and `ray submit` runs whichever `python` it then finds.
# shellcheck disable=SC2016
line='export PATH="$HOME/tokbin-venv/bin:$PATH"'
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >> ~/.bashrc
