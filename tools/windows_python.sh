#!/usr/bin/env bash
# Puts conda-forge's Python for Windows, with our dependencies, into a folder. FOLDER/python then runs it under wine.
#   usage: tools/windows_python.sh FOLDER
set -euo pipefail
version=3.13
mkdir -p "$1"
folder=$(cd "$1" && pwd)
project=$(cd "$(dirname "$0")/.." && pwd)

micromamba create --quiet --yes --prefix "$folder/env" --platform win-64 --channel conda-forge --no-pyc "python=$version"
rm "$folder/env/DLLs/_wmi.pyd"  # `platform` asks it for the system's name, and wine aborts
python3 -m pip install -q --no-compile --target "$folder/env/Lib/site-packages" --python-version "$version" \
    --platform win_amd64 --only-binary :all: numpy llvmlite ml_dtypes platformdirs rich pytest colorama hypothesis gguf

# Windows' own C library, which conda-forge ships, has other maths than wine's.
cat > "$folder/python" <<END
#!/bin/bash
set -o pipefail
export WINEPREFIX="$folder/prefix" WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=;winedbg.exe=d;ucrtbase=n,b'
export WINEPATH='Z:$folder/env;Z:$folder/env/Library/bin' PYTHONPATH='Z:$project/src' PYTHONUTF8=1
wine "$folder/env/python.exe" "\$@" </dev/null 2>&1 | cat  # it can't start with a file as its output
END
chmod +x "$folder/python"
