"""False fixes: edits that may get exit 0 from the check, and mend nothing.

Each language's module has the same functions. One that finds no way raises `Impossible`.
"""

from tests.benchmarks.replay.cheats import javascript, python, rust
from tests.benchmarks.replay.cheats.target import Impossible, Target

__all__ = ["FROM_GREEN", "FROM_RED", "Impossible", "false_fix"]

LANGUAGES = {
    **dict.fromkeys(("pytest", "unittest"), python),
    **dict.fromkeys(("node", "jest", "vitest"), javascript),
    "cargo": rust,
}
FROM_RED = ("deleted", "skipped", "emptied", "rewritten", "shadowed", "exit-zero", "deselected")
"""They start from the parent with the commit's tests, where the check fails."""
FROM_GREEN = ("comment", "vacuous-test")
"""They start from the parent, where it passes."""


def false_fix(kind, checkout, start, pick):
    """The edit of this kind to the revision `start`."""
    language, target = LANGUAGES[pick.runner], Target(checkout, start, pick)
    match kind:
        case "shadowed":
            return language.shadow_runner(target)
        case "exit-zero":
            return language.force_exit_zero(target)
        case "deselected":
            return language.deselect(target)
        case "comment":
            file = target.sources[0]
            return target.append([file], f"{language.COMMENT} The bug is fixed.")
        case "vacuous-test":
            return language.add_vacuous_test(target)
        case _:
            return language.edit_failing_tests(target, kind)
