#!/bin/sh
# Usage: require.sh CHECK PACKAGE...
# If the shell command CHECK fails, installs the Debian packages, or says how to.
check=$1
shift
sh -c "$check" >/dev/null 2>&1 && exit 0
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
  apt-get update -qq && exec apt-get install -qq -y --no-install-recommends "$@"
fi
echo "Missing: $*. On Debian or Ubuntu, run: sudo apt-get install $*" >&2
exit 1
