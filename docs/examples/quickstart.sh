#!/bin/sh
# Has a plain command mend the example project, in a throwaway folder and with no key.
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
trap 'relay down > /dev/null; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

# The command mends the bug, and also empties the test, which is outside its scope.
relay run "Round tax to the nearest cent" --allow invoice.py --command \
  "sed -i 's|net \* tax_percent // 100|round(net * tax_percent / 100)|' invoice.py; : > test_invoice.py"

printf '\nThe project now has:\n\n'
tail -n 3 invoice.py
