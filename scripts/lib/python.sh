# shellcheck shell=bash
# The Python package's part of the scripts. It all happens in .venv, which is made with $PYTHON, by
# default python3.

python_packages() { echo python3 python3-dev python3-venv; }

# Makes .venv, and installs in it those of pyproject.toml's named dependency groups that have
# changed since they were last installed.
python_environment() {
  if [[ ! -x .venv/bin/pip ]] || ! .venv/bin/python -c ''; then
    say "Making .venv"
    "${PYTHON:-python3}" -m venv --clear .venv
  fi
  local group wanted
  for group; do
    wanted=$(sed -n '/^\[dependency-groups\]/,/^$/p' pyproject.toml)
    [[ $(cat ".venv/$group.installed" 2>/dev/null) != "$wanted" ]] || continue
    say "Installing the Python packages to $group with"
    python_pip install 'pip>=25.1' # For --group.
    python_pip install --no-compile --group "$group"
    printf '%s\n' "$wanted" >".venv/$group.installed"
  done
}

python_pip() { .venv/bin/python -m pip --quiet --disable-pip-version-check "$@"; }

# Adds the extension to build/, so that it shares the objects that are there.
python_configure() {
  python_environment build
  cmake --preset release --log-level=WARNING -DROWBANK_BUILD_PYTHON=ON \
    -DPython_EXECUTABLE="$ROOT/.venv/bin/python" >/dev/null
}

# Installs the package in .venv as editable: it runs from client/python/ and build/.
python_build() {
  python_configure
  build rowbank_python
  local package=client/python/rowbank
  rm -f "$package"/_native.cpython-*.so # Python would prefer a link with its version in the name.
  ln -sfnr build/client/python/_native.abi3.so "$package/_native.abi3.so"
  ln -sfnr build/bin "$package/_bin"
  if [[ ! .venv/bin/rowbank-server -nt pyproject.toml ]]; then
    python_pip install --no-build-isolation --editable . \
      --config-settings=wheel.cmake=false --config-settings=wheel.py-api=py3 \
      --config-settings=editable.mode=inplace
  fi
}

python_test() {
  unpack_package r-cran-dslabs dslabs # For its MovieLens ratings. It would bring all of R.
  .venv/bin/python -m pytest --numprocesses "$(test_job_count)"
}

# python_lint check|fix
python_lint() {
  # mypy reads PyTorch's types, and clang-tidy needs the extension's compile commands.
  python_environment lint test
  python_configure
  local status=0
  say ruff
  if [[ $1 == fix ]]; then
    .venv/bin/ruff check --quiet --fix-only
    .venv/bin/ruff format --quiet
  fi
  .venv/bin/ruff format --quiet --check || status=1
  .venv/bin/ruff check --quiet || status=1
  say "Python imports"
  .venv/bin/python scripts/lib/python_imports.py client/python/rowbank || status=1
  say mypy
  git ls-files -z --cached --others --exclude-standard '*.py' '*.pyi' ':!tests/' |
    xargs -0 .venv/bin/mypy || status=1
  return "$status"
}
