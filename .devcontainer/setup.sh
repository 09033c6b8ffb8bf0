#!/bin/sh
# Installs the course in a new dev container. Its .venv is a volume, since the host's would not run here.
set -eu

test -x .venv/bin/pip || python3 -m venv .venv
# The container has no GPU, and PyPI's torch brings several GB of CUDA libraries.
.venv/bin/python -m pip install --no-deps -c constraints.txt torch \
  --index-url https://download.pytorch.org/whl/cpu ||
  echo "The CPU build of torch could not be had, so PyPI's larger one is installed."
make env

# A codespace shows JupyterLab under a name of its own, which Jupyter would refuse.
if [ -n "${CODESPACE_NAME:-}" ]; then
  host="$CODESPACE_NAME-8888.${GITHUB_CODESPACES_PORT_FORWARDING_DOMAIN:-app.github.dev}"
  mkdir -p .venv/etc/jupyter
  cat >.venv/etc/jupyter/jupyter_server_config.json <<END
{"ServerApp": {"allow_origin": "https://$host", "local_hostnames": ["localhost", "$host"]}}
END
fi
echo "FlashCourse is installed. Run: make lab"
