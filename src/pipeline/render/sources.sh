# shellcheck shell=bash disable=SC2154 # It shares its variables with the rest of the script.

# get_source NAME PREFIX [URL REVISION] puts a source in $src/NAME. The variables PREFIX_ARCHIVE,
# PREFIX_GIT and PREFIX_REVISION override URL and REVISION. PREFIX_PATCH is a patch file to apply.
get_source() {
  local archive=$2_ARCHIVE url=$2_GIT revision=$2_REVISION patch=$2_PATCH
  # Buildbot sets BUILDBOT_REVISION to None if the build asks for no particular revision.
  if [[ $1 == llvm && ${BUILDBOT_REVISION:-None} != None ]]; then revision=BUILDBOT_REVISION; fi
  if [[ ${!archive:-} ]]; then
    [[ $revision != BUILDBOT_REVISION ]] || fail "the source $1 is not in git, so it has no ${!revision}"
    unpack "$src/$1" "${!archive}"
  elif [[ ${!url:-${3:-}} ]]; then
    check_out "$src/$1" "${!url:-$3}" "${!revision:-${4:-HEAD}}"
    echo "$1 $(git -C "$src/$1" rev-parse HEAD)" | tee -a "$results/commits"
  else
    fail "set $archive or $url, to say where the source $1 is"
  fi
  if [[ ${!patch:-} ]]; then show git -C "$src/$1" apply --verbose "${!patch}"; fi
}

# unpack DIRECTORY ARCHIVE. If botyard has sent the archive, the function notes the archive's digest and
# lists the tree, so that the next call may not have to unpack everything.
unpack() {
  local notes=${1%/*}/.${1##*/} stem=${2%.tar.gz} old new
  old=$(cat -- "$notes.sha256" 2>/dev/null) || true
  new=$(grep -s ^sha256: -- "$stem.sha256") || true
  rm -f -- "$notes.sha256"
  if [[ $old && $new ]] && remove_new_files "$1" "$notes.list" && update_tree "$1" "$stem" "$old" "$new"; then
    echo "Updated $1 from $2"
  else
    # If the archive is damaged, botyard sends it again for the next run.
    if [[ $new ]]; then trap 'rm -f -- '"${stem@Q}.sha256" EXIT; fi
    unpack_whole "$1" "$2"
    trap - EXIT
    old=
  fi
  if [[ $new ]] && { [[ $old == "$new" ]] || list_tree "$1" >"$notes.list"; }; then echo "$new" >"$notes.sha256"; fi
}

# If the archive holds only one top-level directory, that level is stripped.
unpack_whole() {
  fresh "$1.new"
  rm -rf -- "$1"
  show tar --extract --file "$2" --directory "$1.new"
  shopt -s dotglob
  local top=("$1.new"/*)
  if [[ ${#top[@]} == 1 && -d ${top[0]} ]]; then mv -- "${top[0]}" "$1"; else mv -- "$1.new" "$1"; fi
  rm -rf -- "$1.new"
}

# Prints each path after a stamp, which changes when the file does.
list_tree() {
  find "$1" -mindepth 1 \( -type d -printf '%m %P\0' -o -printf '%C@:%T@:%m %P\0' \) | LC_ALL=C sort -z
}

# remove_new_files DIRECTORY LIST removes what is not in LIST, such as Python's caches. The function fails
# if a listed file has changed or is gone.
remove_new_files() {
  list_tree "$1" >"$2.now" &&
    [[ $(LC_ALL=C comm -z -23 -- "$2" "$2.now" | wc -c) == 0 ]] &&
    LC_ALL=C comm -z -13 -- "$2" "$2.now" | cut -z -d ' ' -f 2- | (cd -- "$1" && xargs -0r rm -rf --)
}

# update_tree DIRECTORY STEM OLD NEW fails unless botyard has sent the changes from the archive OLD to NEW.
update_tree() (
  [[ $3 != "$4" ]] || return 0
  [[ $(cat -- "$2.changes") == "$3 $4" ]] && cd -- "$1" &&
    xargs -0r rm -f -- <"$2.removed-files" &&
    xargs -0r rmdir --ignore-fail-on-non-empty -- <"$2.removed-directories" &&
    tar --extract --gzip --strip-components=1 --file "$2.added"
)

check_out() {
  local commit=FETCH_HEAD deepen=()
  git init --quiet "$1"
  # An interrupted run may have left lock files. Removing them is safe: no other run uses this directory.
  rm -f -- "$1"/.git/*.lock
  if ! show git -C "$1" fetch --progress --depth=1 -- "$2" "$3"; then
    echo "Fetching all of the history, in case $3 is an abbreviation."
    if [[ -e $1/.git/shallow ]]; then deepen=(--unshallow); fi
    show git -C "$1" fetch --progress --prune "${deepen[@]}" -- "$2" '+refs/heads/*:refs/fetched/*'
    commit=$(git -C "$1" rev-parse --verify --quiet "$3^{commit}") || fail "$2 has no revision $3"
  fi
  git -C "$1" checkout --quiet --force --detach "$commit"
  git -C "$1" clean --quiet -ffdx
}
