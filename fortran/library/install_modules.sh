#!/bin/sh
# install_modules.sh FROM TO
set -eu
mkdir -p "${DESTDIR:-}$2"
cp "$1"/*.mod "${DESTDIR:-}$2"
