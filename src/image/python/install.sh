# shellcheck shell=bash disable=SC2154 # botyard sets the arrays `pip`, `projects` and `requirements`.
# Installs the wheels in $wheels.

# Only newer versions of pip know this option, and only they would refuse to change the system's Python.
force=()
if [[ $("${pip[@]}" install --help) == *--break-system-packages* ]]; then force=(--break-system-packages); fi

# A base may have another version of a project. pip must not remove a version that belongs to the
# system's package manager, and Python prefers pip's directory to the system's anyway.
while read -r name _ location _; do
  name=${name,,}
  if [[ " ${projects[*]} " == *" ${name//[._]/-} "* && $location != /usr/lib* ]]; then
    "${pip[@]}" uninstall --quiet --yes "${force[@]}" "$name"
  fi
done <<<"$("${pip[@]}" list --verbose)"

"${pip[@]}" install --quiet --no-index --no-deps --ignore-installed --no-warn-script-location \
  --find-links "$wheels" "${force[@]}" "${requirements[@]}"
