#!/usr/bin/env bash
# Usage: cmake/licenses.sh NAME=FILE...
#
# Prints the licence texts of other projects' libraries, each of which is given by a name and by one
# of its installed files. A text is the `copyright` file of the Debian package that owns that file.
# The texts in /usr/share/common-licenses that those refer to follow at the end.
#
# A library whose text cannot be found is named in the output and on standard error. That is not a
# failure, so that systems without dpkg can build Rowbank.
set -euo pipefail
export LC_ALL=C

heading() {
  local rule='================================================================================'
  printf '\n%s\n' "$rule"
  printf '%s\n' "$@"
  printf '%s\n\n' "$rule"
}

# dpkg may know a file by another path, since /lib is a link to /usr/lib. So it is asked for all
# files of the same name, and answers with lines of "PACKAGE: PATH".
patterns=()
for library; do patterns+=("*/${library##*/}"); done
mapfile -t owned < <(dpkg-query --search -- "${patterns[@]}" 2>/dev/null | grep -v '^diversion ')

declare -A names_in
missing=()
for library; do
  name=${library%%=*} file=${library#*=} package=
  for line in "${owned[@]}"; do
    if [[ ${line#*: } -ef $file ]]; then package=${line%%[, ]*}; fi
  done
  if [[ -n $package && -s /usr/share/doc/${package%%:*}/copyright ]]; then
    names_in[${package%:}]+="Library: $name"$'\n'
  else
    missing+=("Missing: $name ($file)")
  fi
done

echo "These are the licences of other projects' code in this package. They do not cover Rowbank's own."

if ((${#missing[@]} > 0)); then
  warning="No installed Debian package has the licence of these libraries. Add each text before you"
  warning+=$'\n'"distribute this build."
  heading "$warning" "${missing[@]}"
  printf '%s\n' "WARNING: $warning" "${missing[@]}" >&2
fi

texts=()
for package in $(printf '%s\n' "${!names_in[@]}" | sort); do
  # shellcheck disable=SC2016 # The fields are dpkg's.
  origin=$(dpkg-query --show --showformat \
    'Debian package: ${Package} ${Version}\nDebian source: ${source:Package} ${source:Version}' \
    "$package")
  heading "${names_in[$package]}$origin"
  texts+=("/usr/share/doc/${package%:*}/copyright")
  cat "${texts[-1]}"
done

referred=$(cat /dev/null "${texts[@]}" |
  { grep -oE '/usr/share/common-licenses/[[:alnum:].-]*[[:alnum:]]' || true; } | sort -u)
for text in /usr/share/common-licenses/*; do
  if grep -qxF "$text" <<<"$referred"; then
    heading "Text: $text"
    cat "$text"
  fi
done
