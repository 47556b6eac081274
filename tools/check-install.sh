#!/bin/sh
# Installs the package as a stranger would, in new environments outside the checkout, and runs the
# README's first example in each. Builds the last commit, not the working tree.
set -eu
root=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
awk '/^```python/ {on = 1; next} on && /^```/ {exit} on' "$root/README.md" > example.py

fresh() {
    echo "== $*"
    rm -rf env
    "${PYTHON:-python3}" -m venv env
    env/bin/pip install --quiet "$@"
    env/bin/python example.py | grep True
}

fresh "git+file://$root"
env/bin/pip install --quiet build auditwheel patchelf
git clone --quiet "$root" source
env/bin/python -m build --outdir dist source > build.log  # The sdist, then a wheel from that
PATH=$work/env/bin:$PATH auditwheel repair --wheel-dir repaired dist/*.whl 2> repair.log
wheel=$(echo dist/*.whl)

fresh dist/*.tar.gz
fresh repaired/*.whl
env/bin/python -c "
import athena_py
libraries = [line for line in open('/proc/self/maps') if 'libgfortran' in line or 'libgomp' in line]
assert libraries and all('site-packages' in line for line in libraries), libraries"

fresh "$wheel[sklearn]"
env/bin/python -c "import athena_py.estimators, athena_py.quantify"
fresh "$wheel[plot]"
env/bin/python -c "import athena_py.plot"
fresh "$wheel[mpi]" mpich
env/bin/python -c "
import athena_py, mpi4py.MPI
assert athena_py.MSELoss()([2], [0], comm=mpi4py.MPI.COMM_WORLD) == 4"
fresh "$wheel[cli]"
printf 'x,y\n0,1\n1,3.1\n2,4.9\n3,7\n' > line.csv
env/bin/athena-py fit line.csv --target y

# The oldest versions that pyproject.toml allows.
fresh "$wheel[all]" "numpy==2.5.*" "scipy==1.18.*" "scikit-learn==1.10.*" "pyarrow==27.*" \
    pytest hypothesis mpmath pandas statsmodels mlquantify==0.5.1 --only-binary numpy,scipy torch
env/bin/pytest -q -p no:cacheprovider "$root"/tests/losses "$root"/tests/fitting \
    "$root"/tests/prevalence "$root"/tests/test_estimators.py "$root"/tests/test_docs.py \
    "$root"/tests/cli/test_tables.py
