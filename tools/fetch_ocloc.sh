#!/bin/sh
# Usage: fetch_ocloc.sh FOLDER
# Leaves Intel's GPU compiler as FOLDER/ocloc, and changes nothing outside FOLDER. It comes from
# Debian 14, the first release whose compiler knows Battlemage and SPV_INTEL_2d_block_io, through
# the mirror that this machine uses. It runs on its own copy of that release's libraries.
set -eu
mkdir -p "$1/lists/partial" "$1/archives/partial"
folder=$(cd "$1" && pwd)
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
if [ ! -e "$keyring" ]; then
  echo "ocloc is fetched from Debian. On another system, install it and set OCLOC to its path." >&2
  exit 1
fi
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" | head -n 1)
echo "deb [signed-by=$keyring] $mirror forky main" >"$folder/sources.list"
: >"$folder/status"

private_apt() {
  apt-get -qq -o Dir::Etc::sourcelist="$folder/sources.list" -o Dir::Etc::sourceparts=- \
    -o Dir::State::lists="$folder/lists" -o Dir::State::status="$folder/status" \
    -o Dir::Cache="$folder" "$@"
}
private_apt update
private_apt install --download-only --yes --no-install-recommends intel-ocloc libigc2 libigdfcl2
for package in "$folder"/archives/*.deb; do dpkg --extract "$package" "$folder"; done
rm -r "$folder/archives" "$folder/lists"

libraries=$folder/usr/lib/x86_64-linux-gnu
printf '#!/bin/sh\nexec "%s/ld-linux-x86-64.so.2" --library-path "%s" "%s" "$@"\n' \
  "$libraries" "$libraries" "$(ls "$folder"/usr/bin/ocloc* | tail -n 1)" >"$folder/ocloc"
chmod +x "$folder/ocloc"
