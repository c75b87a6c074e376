#!/usr/bin/env bash
# confined_files.sh FOLDER COMMAND...: runs it as an ordinary user who sees only the working folder and HOME, an empty
# /tmp, and, read-only, FOLDER and the system's programs. Call it inside confined.sh, which takes away the network and
# gives leave to mount. The working folder and HOME must be scratch folders, as that user may be made their owner. Where
# this cannot be set up, it runs nothing and exits with 125.
set -euo pipefail

if [[ ${1-} != --apart ]]; then
    exec unshare --mount --pid --ipc --fork --kill-child "$0" --apart "$@"
fi
readable=$2
shift 2
trap 'echo "confined_files.sh: line $LINENO failed" >&2; exit 125' ERR

# The new root is mounted over an empty folder, in this namespace alone.
root=$(mktemp -d "$HOME/root.XXXXXX")
mount -t tmpfs -o mode=755 tmpfs "$root"
mkdir -m 1777 "$root/tmp"
mkdir -p "$root"/{proc,dev/pts,etc}

show() {
    local mode=$1 path
    shift
    for path; do
        [[ -e $path ]] || continue
        if [[ -d $path ]]; then mkdir -p "$root$path"; else touch "$root$path"; fi
        mount --bind -o "$mode" "$path" "$root$path"
    done
}
show ro /usr /bin /sbin /lib /lib64 /etc/{alternatives,group,hosts,ld.so.cache,passwd} "$readable"
show rw /dev/{null,zero,full,random,urandom,tty} "$PWD" "$HOME"
mount -t proc proc "$root/proc"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
ln -s pts/ptmx "$root/dev/ptmx"
ln -s /proc/self/fd "$root/dev/fd"

# The real root could change the kernel's settings even with no capability, so it becomes nobody. A user who is root
# only in a namespace has no other id, and enters a further namespace in which these mounts are locked.
if grep -q 4294967295 /proc/self/uid_map; then
    chown -R 65534:65534 "$root$PWD" "$root$HOME"
    lower=(setpriv --reuid 65534 --regid 65534 --clear-groups --no-new-privs)
else
    lower=(unshare --map-user 65534 --map-group 65534 setpriv --no-new-privs)
fi

work=$PWD
cd "$root"
pivot_root . .
umount -l .
cd "$work"
rmdir "$root"
trap - ERR
# This shell stays as process 1, to reap orphans.
"${lower[@]}" "$@"
exit $?
