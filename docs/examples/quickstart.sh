#!/bin/sh
# Grades a false fix of the example project, then has a plain command mend it.
# All in a throwaway folder, and with no key.
# The argument is the folder that holds the `relay` program.
set -eu
bin=$1
work=$(mktemp -d)
mkdir "$work/user"
cp -R "$(dirname "$0")/invoice" "$work/invoice"
cd "$work/invoice"

relay() {
  env -i PATH="$bin:$PATH" HOME="$work/user" RELAY_HOME="$work/relay" "$bin/relay" "$@"
}
git() {
  env -i PATH="$PATH" GIT_CONFIG_NOSYSTEM=1 git -c user.name=Relay -c user.email=relay@localhost \
    -c init.defaultBranch=main "$@"
}
trap 'relay down > /dev/null; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

git init -q
git add .
git commit -qm "Total an invoice"

printf 'The test of invoice.py fails. Somebody makes it pass by changing what it expects:\n\n'
git show HEAD:test_invoice.py | sed 's/1189/1188/' > test_invoice.py
relay prove --no-coverage && exit 1 # it must be refused
git checkout -q test_invoice.py

printf '\nRelay hands the work to a command, and checks the result:\n\n'
# The command mends the bug, and also empties the test, which is outside its scope.
relay run "Round tax to the nearest cent" --allow invoice.py --command \
  "sed 's|net \* tax_percent // 100|round(net * tax_percent / 100)|' invoice.py > new; mv new invoice.py; : > test_invoice.py"

printf '\nThe project now has:\n\n'
tail -n 3 invoice.py
