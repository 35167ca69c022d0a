#!/usr/bin/env bash
# Installs the last commit as a stranger would, with all its dependencies, and runs the whole demo outside the checkout.
# Usage: tests/install.sh [wheel] [git]   (default: both). It needs a package index, and downloads the backbone if need be.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH
git clone --quiet "$checkout" "$scratch/clone"

install_and_run() (
    mkdir "$scratch/$1" && cd "$scratch/$1"
    "${PYTHON:-python3}" -m venv environment
    source environment/bin/activate
    export STREETSHIFT_CACHE=$PWD/tokens
    case $1 in
        wheel) pip wheel --quiet --no-deps "$scratch/clone" && package=$(echo streetshift-*.whl) ;;
        git) package=git+file://$scratch/clone ;;
        *) echo "$1 is neither wheel nor git." >&2 && exit 2 ;;
    esac
    pip install --quiet --constraint "$scratch/clone/constraints.txt" "$package"
    pip check

    streetshift init demo
    cd demo
    dvc repro
    test -s metrics/report.html
    dvc status --quiet
    echo "Installed from $1, and ran the demo."
)

(($#)) || set -- wheel git
for way in "$@"; do
    install_and_run "$way"
    rm -rf "${scratch:?}/$way"
done
