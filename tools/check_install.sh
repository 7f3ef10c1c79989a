#!/usr/bin/env bash
# Installs the last commit from git, and then the working tree as a wheel, and tests each from outside the checkout.
#   usage: tools/check_install.sh PYTHON lowest    with the lowest versions that pyproject.toml allows
#          tools/check_install.sh PYTHON numba     beside the current numba, which pins llvmlite and shares its LLVM
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
unset PYTHONPATH

PYENV_VERSION=${1#python} "$1" -m venv env  # the variable matters only where pyenv provides that Python
pip=(env/bin/python -m pip -q --disable-pip-version-check)
if [ "$2" = lowest ]; then
    beside=$(sed -n 's/^dependencies = \[\(.*\)\]/\1/p' "$project/pyproject.toml" | tr -d '",' | sed 's/>=/==/g')
else
    beside=$2
fi
cp -r "$project/tests" .

"${pip[@]}" install "git+file://$project" $beside
env/bin/stridewise bench softmax --seconds 0

"${pip[@]}" uninstall -y stridewise
"${pip[@]}" wheel --no-deps "$project"
"${pip[@]}" install stridewise-*.whl pytest hypothesis scipy $beside
PYTHONPATH=tests env/bin/python -m pytest -q tests/deployment/test_{main_jobs,disk_cache,other_arrays}.py tests/core
