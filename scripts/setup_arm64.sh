#!/usr/bin/env bash
# Makes build-arm64/sysroot: Debian's arm64 libraries, to compile against and to run under qemu. They are unpacked and
# not installed, so this needs no root, and cannot displace the machine's own.
set -euo pipefail
exec </dev/null >&2

packages=(libc6-dev libgcc-s1 libjson-c-dev libpcre2-dev libutf8proc-dev libevent-dev libedit-dev nettle-dev
    libxxhash-dev libyajl-dev libcurl4-openssl-dev libcmocka-dev libsimde-dev)

cd "$(dirname "$0")/.."
folder=$PWD/build-arm64
rm -rf "$folder"
mkdir -p "$folder"/apt/{lists,archives}/partial "$folder/apt/root/usr/lib"
cd "$folder/apt"

# To apt, this is an arm64 machine with nothing installed.
touch status
options=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State=$PWD"
    -o "Dir::State::status=$PWD/status" -o "Dir::Cache=$PWD" -o APT::Sandbox::User="$(id -un)")
echo "Unpacking arm64 libraries from apt"
apt-get "${options[@]}" update || true # one broken source need not stop the rest
apt-get "${options[@]}" install --download-only --yes --no-install-recommends "${packages[@]}" || {
    echo "The arm64 libraries could not be downloaded. They need apt, with sources that serve arm64, as Debian's do."
    exit 1
}

ln -s usr/lib root/lib
for package in archives/*.deb; do
    dpkg --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory root
done
# An absolute link would lead to this machine's files.
find root/usr/lib -lname '/*' -printf '%p %l\n' | while read -r link target; do
    ln --symbolic --force --no-dereference --relative "root$target" "$link"
done
touch root # tar gave it a date from the packages, and make would take it to be stale
mv root ../sysroot
rm -r "$folder/apt"
