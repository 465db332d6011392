#!/usr/bin/env bash
# Usage: install_arm_python.sh FOLDER PIP...
# Makes FOLDER/python, which runs Debian's arm64 Python under qemu-user, with what the kernel's tests import.
# Needs no root and changes nothing outside FOLDER: apt keeps its state there, and packages are only unpacked.
set -euo pipefail
folder=$(realpath --canonicalize-missing "$1")
pip=("${@:2}")

rm -rf "$folder"/{apt,root,site}
mkdir -p "$folder"/apt/{lists,archives}/partial
touch "$folder/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o "Dir::State=$folder/apt" -o "Dir::State::Status=$folder/apt/status" -o "Dir::Cache=$folder/apt"
    -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
for package in "$folder"/apt/archives/*.deb; do
    dpkg --extract "$package" "$folder/root"
done
rm -r "$folder/apt"

# Neoverse N1 is Graviton2. With -0, sys.executable is this script, so that tests can start another Python.
cat >"$folder/python" <<END
#!/bin/sh
export QEMU_CPU="\${QEMU_CPU:-neoverse-n1}" PYTHONHOME="$folder/root/usr" PYTHONPATH="$folder/site" PYTHONSAFEPATH=1
exec qemu-aarch64 -L "$folder/root" -0 "$folder/python" "$folder/root/usr/bin/python3" "\$@"
END
chmod +x "$folder/python"

version=$("$folder/python" -c 'import platform; print(platform.python_version())')
"${pip[@]}" --target "$folder/site" --python-version "$version" --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    numpy backports.zstd pyarrow tokenizers huggingface_hub isal pytest
