#!/usr/bin/env bash
# Runs pytest with these arguments in Windows' Python, under Wine. It needs wine, micromamba and ld.
# Python 3.14 stands in for 3.15, on a copy of the checkout in which imports are not lazy.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$PWD/.venv-windows
export WINEPREFIX=$python/wine WINEDEBUG=-all WINEPATH="Z:$python;Z:$python/Library/bin"
# NumPy aborts on Wine's own C runtime, so it gets the one that comes with Python.
export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b"
export PYTHONUTF8=1  # as in 3.15

if [[ ! $python/installed -nt pyproject.toml ]]; then
  rm -rf "$python"
  micromamba create --quiet --yes --platform win-64 --prefix "$python" --channel conda-forge "python=3.14=*_cp314"
  # Wine 8 aborts in WMI and in CopyFile2. Python does without them where they are absent.
  rm "$python/DLLs/_wmi.pyd"
  echo "import _winapi; del _winapi.CopyFile2" >"$python/Lib/site-packages/wine.pth"
  # Wheels that are built with Rust get random bytes from a library that Wine 8 lacks.
  echo "EXPORTS ProcessPrng = advapi32.SystemFunction036" >"$python/random.def"
  ld -m i386pep --shared --entry 0 -o "$python/bcryptprimitives.dll" "$python/random.def"
  .venv-dev/bin/uv pip install --quiet --target "$python/Lib/site-packages" \
    --python-platform windows --python-version 3.14 --requirements pyproject.toml --extra excel --extra report \
    hypothesis openpyxl pandas polars pytest pytest-xdist scikit-learn
  wine winecfg -v win10
  touch "$python/installed"
fi

rm -rf "$python/checkout" && mkdir "$python/checkout"
git ls-files -z | xargs -0 cp --parents --target-directory "$python/checkout"
cd "$python/checkout"
find cfsql -name '*.py' -exec sed -i 's/^lazy //' {} +
needs_lazy=tests/cli/test_commands.py::test_one_list_loads_no_heavy_library
wine "$python/python.exe" -m pytest --deselect $needs_lazy "$@" </dev/null 2>&1 | cat
