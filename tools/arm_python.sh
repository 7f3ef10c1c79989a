#!/usr/bin/env bash
# Unpacks Debian's Python for AArch64, with our dependencies, into a folder. FOLDER/python then runs it under qemu-user.
# The system's own packages are left alone.     usage: tools/arm_python.sh FOLDER
set -euo pipefail
mkdir -p "$1"/apt/{lists,archives}/partial
folder=$(cd "$1" && pwd)
project=$(cd "$(dirname "$0")/.." && pwd)

apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
     -o Dir::State="$folder/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$folder/apt" -o Debug::NoLocking=true
     -o Acquire::Retries=3)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
for package in "$folder"/apt/archives/*.deb; do dpkg -x "$package" "$folder/root"; done
[ -e "$folder/root/lib" ] || ln -s usr/lib "$folder/root/lib"

cat > "$folder/python" <<END
#!/bin/sh
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONHOME="$folder/root/usr" PYTHONPATH="$project/src:$folder/packages"
exec qemu-aarch64 -L "$folder/root" -0 "$folder/python" "$folder/root/usr/bin/python3" "\$@"
END
chmod +x "$folder/python"

version=$("$folder/python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
python3 -m pip install -q --no-compile --target "$folder/packages" --python-version "$version" --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    numpy llvmlite ml_dtypes platformdirs rich pytest hypothesis gguf
# Under emulation this would take minutes. It helps if the two Pythons are of one version, as they are on Debian.
python3 -m compileall -q -x '/(tests?|f2py|distutils|pygments)/' "$folder/root/usr/lib/python$version" "$folder/packages" \
    "$project/src" >/dev/null || true
