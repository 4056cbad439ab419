# What a node runs before it has a Python: it carries out the controller's commands, one a request.
# It is POSIX sh. "$@" holds the Pythons to try, and shell.py has set $next and $mark.

say() { printf '%s%s\n' "$mark" "$1"; }

# The system's own programs come first. Under Slurm the PATH is the login node's, whose programs may
# be for another architecture.
tool() { (PATH=/usr/bin:/bin:$PATH && exec "$@"); }

# The shell must end, or it would take the rest of a request for commands.
give_up() {
    say '{"stopped": true}'
    exit 1
}

describe() {
    glibc=$(tool getconf GNU_LIBC_VERSION 2>/dev/null) || glibc=
    say "{\"machine\": \"$(tool uname -m)\", \"glibc\": \"${glibc#glibc }\"}"
}

# Runs the program $1 in the first of the other arguments that exists and starts.
find_python() {
    program=$1 broken=false
    shift
    for python; do
        case $python in "~/"*) python=$HOME/${python#"~/"} ;; esac
        if command -v "$python" >/dev/null; then
            "$python" -I -c "$program" </dev/null 2>&1 && return
            broken=true
        fi
    done
    say "{\"python\": null, \"broken\": $broken}"
}

start_python() { exec "$python" -I -c "$1"; }

# Where nodes share a home folder, one unpacks for all. Without locks each does, and one wins.
lock() {
    exec 9>>"$1"
    waited=0
    while tool flock -n 9 2>/dev/null; [ $? = 1 ] && [ $((waited += 1)) -le 120 ]; do
        say '{"working": true}'
        tool sleep 1
    done
}

unlock() {
    tool flock -u 9 2>/dev/null
    exec 9>&-
}

# Says whether the cache $1 has the interpreter $2. If not, $3 is the name of its draft.
look_for() {
    cache=${1:-${XDG_CACHE_HOME:-$HOME/.cache}/orchestrate}
    case $cache in /*) ;; *) cache=$PWD/$cache ;; esac
    target=$cache/layers/$2 draft=$cache/layers/$3
    if [ ! -d "$target" ]; then
        { tool mkdir -p "$cache/layers" && tool touch "$cache/interpreters.lock"; } 2>&1 || give_up
        lock "$cache/interpreters.lock"
    fi
    if [ -d "$target" ]; then
        unlock
        tool touch -c "$target"
        say '{"present": true}'
        return
    fi
    trap 'tool rm -rf "$draft"' EXIT
    trap exit HUP INT TERM PIPE
    tool mkdir -p "$draft/$2" 2>&1 || give_up
    free=$(tool df -Pk "$draft" | { read -r _ && read -r _ _ _ free _ && echo "$free"; })
    case $free in "" | *[!0-9]*) free=null ;; esac
    say "{\"present\": false, \"free\": $free}"
}

# The next $1 bytes are a part of the interpreter's archive.
receive() {
    tool timeout 120 head -c "$1" 2>&1 >>"$draft/archive" || give_up
    say '{}'
}

# It gets its name only when it is whole. mv fails if another node was quicker.
unpack() {
    whole=$draft/${target##*/}
    { tool gzip -t <"$draft/archive" && tool tar -xzof "$draft/archive" -C "$whole"; } 2>&1 ||
        give_up
    tool touch "$whole"
    tool mv "$whole" "$cache/layers/" 2>&1 || [ -d "$target" ] || give_up
    tool rm -rf "$draft"
    trap - EXIT HUP INT TERM PIPE
    unlock
    say '{}'
}

describe
while command=$(tool timeout 120 sh -c "$next"' && read -r line && printf %s "$line"'); do
    eval "$command"
done
