# Stands on PATH before a program, to put back a hook that the check's own variables displaced.
# The lines above this one set `shims`, `program`, `found_in` and `prepare`.

others=:$PATH:
while [[ $others == *:"$shims":* ]]; do others=${others/:"$shims":/:}; done
others=${others#:} others=${others%:}

if [[ $RELAY_TESTS_LAUNCHED == "$$ $program" ]]; then
  # A version manager's shim looked for the system's program, and found this one again.
  PATH=$others
fi
export RELAY_TESTS_LAUNCHED="$$ $program"

# keep NAME ENTRY SEPARATOR: make sure that the variable NAME holds ENTRY.
keep() {
  [[ $3${!1}$3 == *"$3$2$3"* ]] || export "$1=$2${!1:+$3${!1}}"
}

arguments=("$@")
[[ -z $RELAY_TESTS_WORKSPACE ]] || prepare "$@"
if real=$(PATH=$others:$found_in type -P "$program"); then
  exec "$real" "${arguments[@]}"
fi
echo "$program: command not found" >&2
exit 127
