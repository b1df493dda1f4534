# shellcheck shell=bash
# Makes each source archive of which botyard has sent only the changes. changes.rs describes the files.
# STEM.sha256 is empty until the archive is whole, so after an interruption botyard sends the whole archive.
apply_changes() (
  PATH=/usr/bin:/bin
  local stem=$1 file offset count old new
  read -r file old new < <(tail -n 1 "$stem.recipe") && [[ $file == end ]] || return 0
  while read -r file offset count && [[ $file != end ]]; do
    dd if="$stem.$file" bs=1M iflag=skip_bytes,count_bytes skip="$offset" count="$count" status=none || return
  done <"$stem.recipe" >"$stem.new"
  mv -f "$stem.new" "$stem.tar.gz" && rm -f "$stem".{recipe,changes,sha256} &&
    printf '%s %s' "$old" "$new" >"$stem.changes" && printf %s "$new" >"$stem.sha256"
)
for recipe in /work/.archives/*.recipe; do
  if [[ -s $recipe ]]; then apply_changes "${recipe%.recipe}" 2>&1 || exit; fi
done
