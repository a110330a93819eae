# shellcheck shell=bash
# Sourced by the other scripts.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
debian_major=${PG_MAJOR:-15}
export PG_CONFIG=${PG_CONFIG:-/usr/lib/postgresql/$debian_major/bin/pg_config}

# Holds the development tools that Debian does not package.
tools=$root/.cache/tools
PATH=$PATH:$tools/bin

die() {
    echo "${0##*/}: $*" >&2
    exit 2
}

# Prints the comment at the top of the running script.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
    exit 2
}

# Runs "$2" and its arguments under the heading "$1". A failure is kept for
# `finish`, so that one run reports everything that is wrong.
failed=()
step() {
    local name=$1 start=$SECONDS outcome=ok
    shift
    echo "== $name"
    "$@" || {
        outcome=FAILED
        failed+=("$name")
    }
    echo "== $name: $outcome ($((SECONDS - start)) s)"
}

finish() {
    ((${#failed[@]})) || return 0
    printf 'failed: %s\n' "${failed[@]}" >&2
    exit 1
}
