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

SHELLS = {"sh", "bash", "dash", "zsh", "source", "."}
INTERPRETERS = {*SHELLS, "python", "python3", "node", "ruby", "perl", "php"}
PACKAGE_MANAGERS = {"npm", "pnpm", "yarn", "bun"}
PREFIXES = {"if", "then", "else", "do", "!", "{", "exec", "env", "time", "uv", "poetry", "run"}
COMPARERS = {"diff", "cmp"}
SEPARATORS = {";", "&&", "||", "&", "|", "(", ")", "<("}
SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`|<\([^()]*\)")

Read = Callable[[str], str | None]
"""Gives a file's text, or None if there is no such file."""


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    """The files on its stdin."""
    judges: bool = True
    """False if its output goes to a pipe or a file, where something else judges it."""


def tests_of(check: str, read: Read) -> set[str]:
    """The files that decide whether the check passes, also those named by its scripts."""
    found: set[str] = set()
    pending, seen = [check], {check}
    while pending:
        for command in _commands(pending.pop()):
            files = [*command.inputs, *_expected(command, read), *_script(command)]
            found.update(files)
            scripts = {*_nested(command, read)} - seen
            pending += scripts
            seen |= scripts
    return found


def words_of(check: str) -> set[str]:
    return {word for command in _commands(check) for word in (*command.words, *command.inputs)}


def _commands(text: str) -> Iterator[Command]:
    for line in SUBSTITUTION.sub("-", text.replace("\\\n", " ")).splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with suppress(ValueError):  # a quote that spans lines
            yield from _commands_in(iter([*lexer, ";"]))


def _commands_in(tokens: Iterator[str]) -> Iterator[Command]:
    command, folder = Command(), ""
    for token in tokens:
        if token in SEPARATORS:
            command.judges &= token != "|"
            if command.words[:1] == ["cd"]:
                folder = posixpath.join(folder, *command.words[1:2])
            elif command.words:
                yield _in_folder(command, folder)
            command = Command()
        elif token == "<":
            command.inputs.append(next(tokens, ""))
        elif token in (">", ">>"):
            command.judges &= next(tokens, "") == "/dev/null"
        elif command.words or not (token in PREFIXES or "=" in token):
            command.words.append(token)


def _in_folder(command: Command, folder: str) -> Command:
    def path(word: str) -> str:
        return posixpath.normpath(posixpath.join(folder, word))

    program, *arguments = command.words
    program = f"./{path(program)}" if "/" in program else program
    operands = [path(word) for word in arguments if not word.startswith("-")]
    return Command([program, *operands], list(map(path, command.inputs)), command.judges)


def _program(command: Command) -> str:
    return posixpath.basename(command.words[0])


def _script(command: Command) -> list[str]:
    """The file that the command runs, if its exit code is a verdict."""
    if not command.judges:
        return []
    if _program(command) in INTERPRETERS:
        return command.words[1:2]
    return [command.words[0].removeprefix("./")] if "/" in command.words[0] else []


def _expected(command: Command, read: Read) -> list[str]:
    """The operands of `diff` or `cmp`. Of two, only the one that is named as a test, if any."""
    if _program(command) not in COMPARERS:
        return []
    operands = [word for word in command.words[1:] if read(word) is not None]
    return [word for word in operands if names.is_test(word)] or operands


def _nested(command: Command, read: Read) -> Iterator[str]:
    """The shell text that the command runs: a script, a Make recipe or a package.json script."""
    program, operands = _program(command), command.words[1:]
    if program == "make":
        for target in operands:
            rule = rf"^{re.escape(target)}\s*:.*\n((?:\t.*\n?)*)"
            for recipe in re.findall(rule, read("Makefile") or "", re.MULTILINE):
                yield re.sub(r"(?m)^\t[@+-]*", "", recipe)
    elif program in PACKAGE_MANAGERS:
        with suppress(ValueError, LookupError, TypeError):
            yield str(json.loads(read("package.json") or "")["scripts"][operands[-1]])
    for script in _script(command):
        text = read(script) or ""
        if program in SHELLS or re.match(r"#!.*sh\b", text):
            yield text
