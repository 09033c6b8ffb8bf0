#!/usr/bin/env bash
set -euo pipefail
root="${AUTOGRADER_ROOT:-/autograder}"
export DEBIAN_FRONTEND=noninteractive

python=python3
if ! python3 -I "$root/source/flashcourse/core/platforms.py" 2>/dev/null; then
  # Ubuntu 22.04 has only 3.10, and a release candidate of 3.11 that breaks torch.
  apt-get update
  apt-get install -y software-properties-common gnupg
  add-apt-repository -y ppa:deadsnakes/ppa
  apt-get install -y python3.12 python3.12-venv
  python=python3.12
  "$python" -I "$root/source/flashcourse/core/platforms.py"
elif ! python3 -c 'import ensurepip' 2>/dev/null; then
  apt-get update
  apt-get install -y python3-venv
fi
"$python" -m venv "$root/venv"
pip=("$root/venv/bin/python" -m pip install --no-cache-dir)

# Grading uses only the CPU, and PyPI's torch brings several GB of CUDA libraries.
if torch="$(grep '^torch==' "$root/source/requirements.txt")"; then
  "${pip[@]}" --no-deps "$torch" --index-url https://download.pytorch.org/whl/cpu ||
    echo "The CPU build of torch could not be had, so PyPI's larger one is installed."
fi
"${pip[@]}" -r "$root/source/requirements.txt"

# Student code runs as another user, who may read the checks but not the hidden tests.
chmod -R a+rX "$root/venv" "$root/source"
chmod 700 "$root/source/tests"
