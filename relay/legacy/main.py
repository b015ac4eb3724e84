"""The entry point. The lines that it prints are an interface: scripts match them."""

import sys

from relay.base.errors import InvalidInput, RelayError
from relay.base.files import printable
from relay.cli import terminal
from relay.legacy import VERSION

USAGE = """\
agent-workflow: hand a task to a coding agent through Git, and check what comes back.

Usage:
  agent-workflow install [TARGET]
  agent-workflow uninstall [TARGET]
  agent-workflow task create --mode IMPLEMENT|TEST_ONLY|REVIEW_ONLY --objective TEXT
      --validate CMD... --accept TEXT... [--allow SCOPE]... [--forbid SCOPE]...
      [--complete SCOPE]... [--id ID] [--context TEXT] [--source-branch BRANCH]
      [--source-commit COMMIT] [--result PATH] [--companion] [--target DIR]
  agent-workflow task resume [--source-commit COMMIT] [--target DIR]
  agent-workflow validate task FILE
  agent-workflow validate result FILE [--stamp]
  agent-workflow validate handoff --task FILE --result FILE [--target DIR] [--json]
  agent-workflow doctor [--target DIR] [--json]
  agent-workflow status [--target DIR] [--json]
  agent-workflow --version

To have an agent do the task: relay run docs/agent-tasks/ACTIVE_TASK.json"""


def main() -> None:
    sys.exit(run(sys.argv[1:]))


def run(words: list[str]) -> int:
    try:
        return terminal.DONE if _dispatch(words) else terminal.FAILED
    except InvalidInput as error:
        for problem in error.problems:
            terminal.say(f"INVALID: {problem}", err=True)
    except (RelayError, OSError) as error:
        terminal.say(f"agent-workflow: {error}", err=True)
    return terminal.FAILED


def _dispatch(words: list[str]) -> bool:
    if not words or words[0] in ("help", "--help", "-h"):
        terminal.say(USAGE)
        return True
    if words[0] in ("--version", "-v"):
        terminal.say(VERSION)
        return True
    if garbled := [word for word in words if printable(word) != word]:
        raise RelayError(f"{printable(garbled[0])} is not UTF-8; retype it.")
    from relay.legacy.commands import COMMANDS  # loads pydantic, which the above can do without

    for name, command in COMMANDS.items():
        if tuple(words[: len(name)]) == name:
            return command(words[len(name) :])
    raise RelayError(f"Unknown command {' '.join(words[:2])!r}. `agent-workflow help` lists them.")
