"""Finds the tests among the files that a check names: the scripts that judge, and their data.

`sh greet.sh | diff - want.txt` names two files, and only want.txt is a test: the first command's
output is what is being judged.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from relay.workspace import names

SHELL = re.compile(r"(ba|da|z)?sh|source|\.")
INTERPRETER = re.compile(rf"{SHELL.pattern}|python[\d.]*|node|ruby|perl|php")
PACKAGE_MANAGERS = {"npm", "pnpm", "yarn", "bun"}
COMPARERS = {"diff", "cmp"}
SEPARATORS = {";", "&&", "||", "&", "|", "(", ")"}
# What may stand before a program's name: keywords, wrappers, their arguments and variables.
PREFIX = re.compile(
    r"if|then|else|do|!|\{|exec|env|time|timeout|nice|xvfb-run|uv|poetry|run|-.*|\d+[smh]?|\w+=.*"
)
SIMPLIFICATIONS = (
    (r"\\\n|\b2>>?\s*[^\s;|)]+", " "),
    (r"\$[({]?(?:SH|SHELL|BASH)\b[)}]?", "sh"),
    (r"\$[({]?(?:\w*PYTHON\w*|PY|NODE|RUBY|PERL)\b[)}]?", "python"),
    (r"\$[({]MAKE[)}]", "make"),
    (r"[$<]\([^()]*\)|`[^`]*`", "SUBSTITUTED"),
)
RULE = re.compile(r"^([\w-]+)[ \t]*:(?!=)(.*)\n?((?:\t.*\n?)*)", re.MULTILINE)
BUILD_TARGETS = {"all", "build", "compile", "generate", "install"}

Read = Callable[[str], str | None]
"""Gives a file's text, or None if there is no such file."""


@dataclass
class Command:
    folder: str
    words: list[str] = field(default_factory=list)
    stdin: list[str] = field(default_factory=list)
    judges: bool = True
    """False if its output goes to a pipe or a file, where something else judges it."""

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0])

    @property
    def operands(self) -> list[str]:
        return [word for word in self.words[1:] if word[:1] != "-" and word != "pipefail"]

    def paths(self, words: list[str]) -> list[str]:
        return [posixpath.normpath(posixpath.join(self.folder, word)) for word in words]


def tests_of(check: str, read: Read) -> set[str]:
    """The files that decide whether the check passes, also those named by its scripts."""
    found: set[str] = set()
    pending, seen = [check], {check}
    while pending:
        for command in _commands(pending.pop()):
            found.update(command.paths(command.stdin), _expected(command, read), _script(command))
            nested = {*_nested(command, read)} - seen
            pending += nested
            seen |= nested
    return found


def words_of(check: str) -> set[str]:
    """Every word of the check, read as a path."""
    return {path for each in _commands(check) for path in each.paths(each.words + each.stdin)}


def _commands(text: str) -> Iterator[Command]:
    for pattern, replacement in SIMPLIFICATIONS:
        text = re.sub(pattern, replacement, text)
    for line in text.splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with suppress(ValueError):  # a quote that spans lines
            yield from _commands_in(iter([*lexer, ";"]))


def _commands_in(tokens: Iterator[str]) -> Iterator[Command]:
    command = Command(folder="")
    for token in tokens:
        if token in SEPARATORS:
            command.judges &= token != "|"
            if command.words[:1] == ["cd"]:
                command.folder = posixpath.join(command.folder, *command.operands[:1])
            elif command.words:
                yield command
            command = Command(command.folder)
        elif token == "<":
            command.stdin.append(next(tokens, ""))
        elif token in (">", ">>"):
            command.judges &= next(tokens, "") == "/dev/null"
        elif command.words or not PREFIX.fullmatch(token):
            command.words.append(token)


def _script(command: Command) -> list[str]:
    """The file that the command runs, if its exit code is a verdict."""
    if not command.judges:
        return []
    if INTERPRETER.fullmatch(command.program):
        return command.paths(command.operands[:1])
    return command.paths(command.words[:1]) if "/" in command.words[0] else []


def _expected(command: Command, read: Read) -> list[str]:
    """The operands of `diff` or `cmp`. Of two, only the one that is named as a test, if any."""
    if command.program not in COMPARERS:
        return []
    files = [path for path in command.paths(command.operands) if read(path) is not None]
    return list(filter(names.is_test, files)) or files


def _nested(command: Command, read: Read) -> Iterator[str]:
    """The shell text that the command runs: a script, a Make recipe or a package.json script."""
    is_shell = SHELL.fullmatch(command.program)
    if command.program == "make":
        yield from _recipes(read("Makefile") or "", command.operands)
    elif command.program in PACKAGE_MANAGERS:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            yield str(json.loads(read("package.json") or "")["scripts"][command.operands[-1]])
    elif is_shell and command.judges and "-c" in command.words:
        yield from command.operands[:1]
    else:
        texts = (read(script) or "" for script in _script(command))
        yield from (text for text in texts if is_shell or re.match(r"#!.*sh\b", text))


def _recipes(makefile: str, targets: list[str]) -> Iterator[str]:
    """These targets' recipes, or the first's, and their prerequisites that build nothing."""
    rules = RULE.findall(makefile)
    wanted = targets or [name for name, _, _ in rules[:1]]
    for name, prerequisites, recipe in rules:
        if name in wanted:
            yield re.sub(r"(?m)^\t[@+-]*", "", recipe)
            yield from (f"make {each}" for each in {*prerequisites.split()} - BUILD_TARGETS)
