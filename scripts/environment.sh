# Sourced by the scripts beside it.
set -euo pipefail
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# install_polypcad FOLDER PYTHON [EXTRAS] makes that environment in the checkout, and installs PolypCAD into it.
install_polypcad() {
    [ -d "$checkout/$1" ] || "$2" -m venv "$checkout/$1"
    "$checkout/$1/bin/python" -m pip install --quiet --editable "$checkout${3:-}"
}
