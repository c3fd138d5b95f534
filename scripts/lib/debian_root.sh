# shellcheck shell=bash
# Clean Debian systems in a folder, for the checks that nothing rests on what this machine has.

# make_debian_root CODENAME FOLDER installs the smallest Debian there is. It reaches Debian's
# packages and PyPI as this machine does.
make_debian_root() {
  local mirror
  # shellcheck disable=SC2016 # The field is apt's.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)
  debootstrap --variant=minbase "$1" "$2" "$mirror" >/dev/null
  # As in Debian's own image, installing a package starts no service.
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$2/usr/sbin/policy-rc.d"
  cp -L /etc/hosts /etc/resolv.conf "$2/etc"
  apt-config dump Acquire::http Acquire::https >"$2/etc/apt/apt.conf.d/host"
  cp -L /etc/ssl/certs/ca-certificates.crt "$2/etc/host-certificates.pem"
}

# in_debian_root FOLDER COMMAND... runs a command there as root, with an environment of its own. Its
# mounts and processes end with it. The folder becomes a true root, since a process in a chroot may
# not make a user namespace.
in_debian_root() {
  local hub
  mapfile -t hub < <(env | grep ^HF_) # How this machine reaches Hugging Face.
  # shellcheck disable=SC2016 # The inner shell expands these.
  unshare --mount --pid --fork --kill-child sh -ec '
    mount --rbind "$0" "$0" && cd "$0"
    mount -t proc proc proc && mount --rbind /sys sys && mount --rbind /dev dev
    pivot_root . mnt && umount --lazy /mnt
    env -i HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin PIP_NO_CACHE_DIR=1 \
      PIP_CERT=/etc/host-certificates.pem SSL_CERT_FILE=/etc/host-certificates.pem "$@"
    exit' "$1" "${hub[@]}" "${@:2}"
}
