#!/usr/bin/env bash
# Installs the last commit from git, and then the working tree as a wheel, and tests each from outside the checkout.
#   usage: tools/check_install.sh VERSION lowest    on that Python, with the lowest dependencies that we allow
#          tools/check_install.sh VERSION numba     beside the current numba, which pins llvmlite and shares its LLVM
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
unset PYTHONPATH

if PYENV_VERSION=$1 "python$1" -m venv env 2>/dev/null; then  # the variable matters only where pyenv provides it
    :
elif command -v micromamba >/dev/null; then
    rm -rf env
    micromamba create --quiet --yes --prefix "$folder/env" --channel conda-forge "python=$1" pip
else
    echo "NOT CHECKED: there is no python$1, and no micromamba to install it" >&2
    exit 0
fi
pip=(env/bin/python -m pip -q --disable-pip-version-check)
if [ "$2" = lowest ]; then
    beside=$(sed -n '/^dependencies = /,/^]/s/^ *"\(.*\)>=\([0-9.]*\).*/\1==\2/p' "$project/pyproject.toml")
else
    beside=$2
fi
cp -r "$project/tests" .

"${pip[@]}" install --no-compile "git+file://$project" $beside
env/bin/stridewise bench softmax --seconds 0

"${pip[@]}" uninstall -y stridewise
"${pip[@]}" wheel --no-deps "$project"
"${pip[@]}" install --no-compile stridewise-*.whl pytest hypothesis scipy $beside
PYTHONPATH=tests env/bin/python -m pytest -q tests/deployment/test_{main_jobs,disk_cache,other_arrays}.py \
    tests/core -k 'not (eight_processes or a_kill or a_full_disk)'  # slow, and no version matters to them
