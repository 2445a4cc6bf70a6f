#!/usr/bin/env bash
# lint.sh check [BASE] | format. Called by ./run, with the tools on the PATH.
set -euo pipefail

sources() {
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    if [[ -f $file ]]; then echo "$file"; fi
  done
}

# The host files that differ from BASE. A header is checked through the source file of the same
# name, or else through one that includes it.
changed_host_files() {
  if ! git rev-parse --quiet --verify "$1^{commit}" >/dev/null; then
    sources '*.cpp'
    return
  fi
  { git diff --name-only --diff-filter=d "$1" && git ls-files --others --exclude-standard; } |
    while read -r file; do
      if [[ $file == *.cpp ]]; then
        echo "$file"
      elif [[ $file == *.h && -f ${file%.h}.cpp ]]; then
        echo "${file%.h}.cpp"
      elif [[ $file == *.h ]]; then
        git grep --files-with-matches --fixed-strings "\"${file#*/}\"" -- '*.cpp' | sed -n 1p || true
      fi
    done | sort -u
}

# Leaves out files that this configuration does not compile.
in_build() {
  while read -r file; do
    if grep -qF "/$file\"" build/compile_commands.json; then echo "$file"; fi
  done
}

mapfile -t cxx < <(sources '*.h' '*.cpp' '*.cu' '*.cuh')
if [[ $1 == format ]]; then
  clang-format -i "${cxx[@]}"
  ruff check --quiet --fix-only .
  ruff format --quiet .
  exit
fi

clang-format --dry-run --Werror "${cxx[@]}"
ruff format --check .
ruff check .
mypy
changed_host_files "${2:-HEAD}" | in_build |
  xargs --no-run-if-empty --max-args=1 --max-procs="$(nproc)" \
    clang-tidy -p build --quiet --extra-arg=-Wno-unknown-warning-option --extra-arg=-Wno-error
echo "Lint passed."
