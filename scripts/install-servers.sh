#!/bin/sh
# The tests need the system's PostgreSQL and MariaDB. Installs them where it can, and otherwise says how.
set -eu
PATH="$PATH:/usr/sbin"

missing=""
command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || missing="postgresql"
command -v mariadbd >/dev/null || missing="$missing mariadb-server"
[ -n "$missing" ] || exit 0

if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
else
    echo "Error: the tests need servers that are not installed. Run: sudo apt-get install $missing" >&2
    echo "(With Homebrew: brew install postgresql mariadb)" >&2
    exit 1
fi
