# Stands on PATH before a program, to put back a hook that the check's own variables displaced.
# The lines above define `prepare` and three variables. Each variable here has a prefix, since
# assigning to one that the check exports would change it for the program.

relay_others=:$PATH:
while [[ $relay_others == *:"$relay_shims":* ]]; do relay_others=${relay_others/:"$relay_shims":/:}; done
relay_others=${relay_others#:} relay_others=${relay_others%:}

if [[ $RELAY_TESTS_LAUNCHED == "$$ $relay_program" ]]; then
  # A version manager's shim looked for the system's program, and found this one again.
  PATH=$relay_others
fi
export RELAY_TESTS_LAUNCHED="$$ $relay_program"

# keep NAME ENTRY SEPARATOR: make sure that the variable NAME holds ENTRY.
keep() {
  [[ $3${!1}$3 == *"$3$2$3"* ]] || export "$1=$2${!1:+$3${!1}}"
}

relay_arguments=("$@")
[[ -z $RELAY_TESTS_WORKSPACE ]] || prepare "$@"
if relay_real=$(PATH=$relay_others:$relay_found_in type -P "$relay_program"); then
  exec "$relay_real" "${relay_arguments[@]}"
fi
echo "$relay_program: command not found" >&2
exit 127
