#!/bin/sh
# Makes sure that there is a Fortran compiler: installs gfortran, or says how to.
set -eu

compiler=${FC:-gfortran}
if command -v "$compiler" >/dev/null; then
    version=$("$compiler" -dumpversion 2>/dev/null | cut -d. -f1)
    [ "${version:-0}" -ge 12 ] && exit 0
    echo "athena_py needs gfortran 12 or newer, but $compiler is version ${version:-unknown}." >&2
    echo "Set FC to a newer one (FC=gfortran-13 make ...), or try: module load gcc" >&2
    exit 1
elif [ -n "${FC:-}" ]; then
    echo "FC is set to $FC, which was not found." >&2
    exit 1
fi

has() { command -v "$1" >/dev/null; }
as_root="sudo"
if has apt-get; then
    install="apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq gfortran"
elif has dnf; then
    install="dnf install -y gcc-gfortran"
elif has zypper; then
    install="zypper --non-interactive install gcc-fortran"
elif has pacman; then
    install="pacman -S --noconfirm gcc-fortran"
elif has apk; then
    install="apk add gfortran musl-dev"
elif has brew; then
    install="brew install gcc" as_root=""
else
    echo "No Fortran compiler. Install gfortran 12 or newer, or try: module load gcc" >&2
    exit 1
fi
[ "$(id -u)" -ne 0 ] || as_root=""

if [ -n "$as_root" ] && ! sudo -n true 2>/dev/null; then
    echo "No Fortran compiler, and no rights to install one. Run, or ask an administrator to run:" >&2
    echo "    sudo sh -c '$install'" >&2
    echo "On a cluster, load GCC 12 or newer instead: module avail gcc; module load gcc" >&2
    exit 1
fi
echo "No Fortran compiler found. Installing gfortran: $install"
$as_root sh -c "$install"
FC=gfortran exec sh "$0"  # Checks the version that was installed
