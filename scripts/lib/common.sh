# shellcheck shell=bash
# What the scripts share. Sourcing this file sets ROOT, the top of the checkout.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

# stage NAME COMMAND... runs a command, and says how long it took. If $STAGE_TIMES names a file, the
# time is added to that as well.
stage() {
  local name=$1 start=$SECONDS
  shift
  say "$name"
  "$@"
  say "$name took $((SECONDS - start)) s"
  printf '%6d s  %s\n' $((SECONDS - start)) "$name" >>"${STAGE_TIMES:-/dev/null}"
}

# Does the same in the background, in a process group that stop_background_stages can end.
background_stage() {
  set -m
  stage "$@" </dev/null &
  set +m
}

stop_background_stages() {
  local job
  for job in $(jobs -p); do kill -- "-$job" 2>/dev/null || true; done
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# For a script that takes no arguments.
take_no_arguments() {
  case ${1-} in
    '') ;;
    -h | --help) usage && exit 0 ;;
    *) usage >&2 && exit 2 ;;
  esac
}

# One job for each core, as long as each can have 1.5 GiB of memory.
job_count() {
  if [[ -n ${CMAKE_BUILD_PARALLEL_LEVEL-} ]]; then
    echo "$CMAKE_BUILD_PARALLEL_LEVEL"
    return
  fi
  local cores fit
  cores=$(nproc)
  fit=$(awk '/^MemTotal:/ { print int($2 / 1572864) }' /proc/meminfo)
  echo $((fit < 1 ? 1 : fit < cores ? fit : cores))
}

# Tests spend much of their time waiting for servers and disks, so more of them run than jobs.
test_job_count() { echo $((2 * $(job_count))); }

# Prints the Debian packages of the named groups of scripts/packages.txt.
packages() {
  local group
  for group; do
    awk -v group="$group" '$1 == group { print $2 }' "$ROOT/scripts/packages.txt"
  done
}

# Installs those of the Debian packages on standard input that are missing. Without apt it names
# them all and goes on, since they may be there under other names.
install_packages() {
  local wanted missing=() package as_root=()
  read -r -d '' -a wanted || true
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    say "This system has no apt. Install its equivalents of these Debian packages:"
    printf '      %s\n' "${wanted[@]}" >&2
    return
  fi
  for package in "${wanted[@]}"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null ||
      die "packages are missing, and so is sudo. As root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq || say "apt-get update failed; trying the lists it has"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" \
    </dev/null >&2 || die "apt could not install ${missing[*]}"
}

# unpack_package PACKAGE FOLDER puts a Debian package's files in .cache/FOLDER, without installing
# it. The tests that need them are skipped if that fails.
unpack_package() {
  [[ ! -d .cache/$2 ]] && command -v apt-get >/dev/null || return 0
  local work
  mkdir -p .cache
  work=$(mktemp -d .cache/download.XXXXXX)
  if (cd "$work" && apt-get download -qq "$1" 2>/dev/null && dpkg-deb -x ./*.deb files); then
    mv "$work/files" ".cache/$2"
  else
    say "Could not download $1; apt-get update may help"
  fi
  rm -rf "$work"
}

# Sets up build/ with the release preset.
configure() {
  command -v cmake >/dev/null || die "cmake is not installed"
  (cd "$ROOT" && cmake --preset release --log-level=WARNING >/dev/null) ||
    die "CMake could not set up the build. scripts/packages.txt lists what it needs."
}

# Builds the named targets in build/, or all of them.
build() {
  configure
  say "Building ${*:-everything}"
  cmake --build "$ROOT/build" --parallel "$(job_count)" --target "${@:-all}"
}

# build_preset PRESET [TARGET...] does the same in build-PRESET/.
build_preset() {
  local preset=$1
  shift
  (cd "$ROOT" && cmake --preset "$preset" --log-level=WARNING >/dev/null) ||
    die "CMake could not set up the preset $preset. scripts/packages.txt lists what it needs."
  say "Building ${*:-everything} with the preset $preset"
  cmake --build "$ROOT/build-$preset" --parallel "$(job_count)" --target "${@:-all}"
}

# shellcheck source=python.sh
source "$ROOT/scripts/lib/python.sh"
