#!/bin/sh
# Makes a private authority, unless FOLDER has one, and a server certificate for the given hosts.
set -eu
if [ $# -lt 2 ]; then
  echo "Usage: $0 FOLDER NAME_OR_ADDRESS..." >&2
  exit 2
fi
mkdir -p "$1"
cd "$1"
shift

names=
for host in "$@"; do
  case $host in
    *:*) kind=IP ;;
    *[!0-9.]*) kind=DNS ;;
    *) kind=IP ;;
  esac
  names=${names:+$names,}$kind:$host
done

certificate() {
  file=$1
  shift
  openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
    -keyout "$file.key" -out "$file.crt" "$@"
  chmod 644 "$file.crt"
}

umask 077
[ -e ca.crt ] || certificate ca -days 3650 -subj "/CN=Relay authority" \
  -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
certificate server -days 825 -subj "/CN=Relay servers" -CA ca.crt -CAkey ca.key \
  -addext "subjectAltName=$names" -addext extendedKeyUsage=serverAuth
