"""What an agent asks to do, and which flags that takes.

This only chooses the question that a person is asked. A command that is misread is still confined
by the sandbox.
"""

import hashlib
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from relay.base import limits
from relay.contracts.authorization import Flag
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import Prose, Value

SHELLS = {"sh", "bash", "dash", "zsh"}
WRAPPERS = {
    *("env", "time", "nohup", "nice", "timeout", "exec", "command", "xargs", "sudo", "npx"),
    *("if", "then", "else", "elif", "do", "while", "until", "!", "{"),
}
# Programs that are known to need no more than `shell`, unless a rule below says otherwise.
LOCAL = {
    *("awk", "cat", "cd", "chmod", "cp", "diff", "echo", "find", "grep", "head", "ln", "ls"),
    *("mkdir", "mv", "printf", "pwd", "rg", "rm", "rmdir", "sed", "sleep", "sort", "tail", "tee"),
    *("test", "[", "touch", "true", "wc", "git", "make", "pytest", "python", "python3", "node"),
    *("npm", "pnpm", "yarn", "uv", "pip", "pip3", "cargo", "go", "curl", "wget"),
    *("for", "done", "fi", "}"),
}
HEREDOC = re.compile(r"<<-?\s*(['\"]?)(\w+)\1(.*)\n(?s:.*?)(?:\n\t*\2$|\Z)", re.MULTILINE)
CREDENTIAL_FILE = re.compile(
    r"(^|/)(\.(ssh|aws|gnupg|kube|azure|netrc|pypirc|git-credentials)|\.config/(gh|gcloud))(/|$)"
    r"|^/etc/shadow"
)
WANTS_NETWORK = re.compile(r"\b(network|internet|online|download)", re.IGNORECASE)
INSTALLS = re.compile(
    r"(pip3?|pipx|uv pip|poetry|gem|bundle|cargo|go|apt|apt-get)"
    r" (install|add|get|download|update)\b"
    r"|(npm|pnpm|yarn|bun) (install|i|ci|add|update)( |$)|uv (add|lock|sync)\b"
)
OFFLINE = {"--offline", "--no-index", "--version", "--help"}
# Each is matched against a program's name and its other words, less the options.
RULES = {
    Flag.DESTRUCTIVE_OPERATIONS: (
        r"(terraform|tofu|pulumi|cdk) destroy|kubectl delete|helm (uninstall|delete)"
        r"|mkfs|wipefs|dropdb|dd .*of=/dev/(?!null)|aws s3 r[mb]|gh (repo|release) delete"
        r"|(psql|mysql) .*(?i:drop (table|database|schema)|truncate)|redis-cli .*(?i:flush(all|db))"
    ),
    Flag.CREDENTIALS: (
        r"gh auth|(docker|npm|az) login|gcloud auth|aws (configure|secretsmanager)|vault|op"
        r"|security find-\w+-password|secret-tool|git credential"
    ),
    Flag.DEPLOY_PRODUCTION: (
        r"(terraform|tofu|kubectl) apply|kubectl (rollout|scale)|helm (install|upgrade)|pulumi up"
        r"|(fly|flyctl|vercel|netlify|wrangler|serverless|cdk|firebase|gcloud \w+) deploy"
        r"|(make|(npm|pnpm|yarn) run) deploy|deploy(\.sh)?|ansible-playbook"
    ),
    Flag.PUBLISH: (
        r"(npm|pnpm|yarn|cargo|uv|poetry|hatch|flit) publish|twine upload"
        r"|(gem|docker|podman|helm) push|gh release (create|upload)"
    ),
    Flag.GIT_PUSH: r"git push",
    Flag.BROWSER_LOGIN: r"playwright (open|codegen)|xdg-open",
    Flag.NETWORK: r"ssh|scp|sftp|ping|dig|gh|git (clone|fetch|pull|ls-remote)|docker pull",
}
REMOTE_FLAGS = {Flag.PUBLISH, Flag.DEPLOY_PRODUCTION}


class Operation(Value):
    """What an agent asks permission for: a command, or access to files or to a host."""

    text: str
    reason: str = ""
    is_command: bool = False
    paths: tuple[str, ...] = ()
    host: str | None = None
    workdir: str = "/"
    routine: bool = False
    """The agent asks before every operation, and this one needs no extra access."""
    confined: bool = True
    """Relay's sandbox confines the operation even if it is approved."""

    @property
    def operation_id(self) -> str:
        return hashlib.sha256(self.text.encode(errors="replace")).hexdigest()


class Permission(Value):
    """An operation that waits for a person. Without a flag, Relay did not recognise it."""

    operation_id: str
    operation: Prose
    reason: Prose = ""
    flag: Flag | None = None


def flags_needed(operation: Operation, spec: WorkflowSpec) -> tuple[list[Flag], bool]:
    """The flags that an operation needs, most dangerous first, and whether they cover all of it."""
    flags, known = set[Flag](), operation.routine
    words = list(operation.paths)
    if operation.is_command:
        try:
            commands = list(_commands(operation.text))
        except (ValueError, RecursionError):
            return [], known
        found = [set(_flags(command, operation.workdir, spec)) for command in commands]
        flags = flags.union(*found)
        plain = all(f or c[0] in LOCAL for f, c in zip(found, commands, strict=True))
        known |= operation.confined and (plain or operation.text in spec.checks)
        words = [word for command in commands for word in command[1:]]
    elif operation.host is not None:
        if operation.host.lower() not in _named_hosts(spec):
            flags.add(Flag.NETWORK)
    else:
        known |= bool(words) and all(_inside(path, operation.workdir) for path in words)
    if any(CREDENTIAL_FILE.search(w) and not _inside(w, operation.workdir) for w in words):
        flags.add(Flag.CREDENTIALS)
        known |= operation.confined
    if not spec.config.hosts and (
        flags & REMOTE_FLAGS
        or (not (flags or operation.routine) and WANTS_NETWORK.search(operation.reason))
    ):
        flags.add(Flag.NETWORK)
        known |= operation.confined
    return [flag for flag in RULES if flag in flags], known


def unwrapped(command: str) -> str:
    """A command as the model wrote it, without the `bash -c` that an agent program adds."""
    try:
        match shlex.split(command[: limits.COMMAND]):
            case [shell, "-c" | "-lc", inner] if PurePosixPath(shell).name in SHELLS:
                return inner if len(command) <= limits.COMMAND else command
    except ValueError:
        return command
    return command


def _commands(script: str) -> Iterator[list[str]]:
    """Each simple command of a script, from its program's name on."""
    script = HEREDOC.sub(r"\3", script).replace("\\\n", "")
    if len(script) > limits.COMMAND:
        raise ValueError("too long to read")
    lexer = shlex.shlex(script, posix=True, punctuation_chars="();|&`\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    for word in (*lexer, ";"):
        if word.strip(lexer.punctuation_chars) or not word:
            words.append(word)
        else:
            yield from _unwrap(words)
            words = []


def _unwrap(words: list[str]) -> Iterator[list[str]]:
    for place, word in enumerate(words):
        name, rest = word.rpartition("/")[2], words[place + 1 :]
        if name in WRAPPERS or re.fullmatch(r"(?s)\w+=.*|-.*|\d+[smh]?", word):
            continue
        if name in SHELLS and len(rest) > 1 and re.fullmatch(r"-\w*c", rest[0]):
            yield from _commands(rest[1])
        elif (name.startswith("python") and rest[:1] == ["-m"]) or [name, *rest[:1]] == [
            "uv",
            "run",
        ]:
            yield from _unwrap(rest[1:])
        elif not word.startswith("#"):
            yield [name, *rest]
        return


def _flags(command: Sequence[str], workdir: str, spec: WorkflowSpec) -> Iterator[Flag]:
    name, *rest = command
    options = {word for word in rest if word.startswith("-")}
    if name == "git":  # its own -C and -c come before the subcommand, with a value each
        rest = [w for before, w in zip(command, rest, strict=False) if before not in ("-C", "-c")]
    operands = [word for word in rest if word not in options]
    line = " ".join((name, *operands))
    yield from (flag for flag, rule in RULES.items() if re.match(rf"(?:{rule})(?![\w-])", line))
    forced = line.startswith("git push") and any(
        re.match("-f|--force|--delete", o) for o in options
    )
    if forced or (name in ("rm", "shred") and not all(_disposable(p, workdir) for p in operands)):
        yield Flag.DESTRUCTIVE_OPERATIONS
    if options & OFFLINE:
        return
    if INSTALLS.match(line) and not spec.config.hosts:  # which may hold the index
        yield Flag.NETWORK
    if name in ("curl", "wget") and not _reachable(operands, spec):
        yield Flag.NETWORK


def _named_hosts(spec: WorkflowSpec) -> set[str]:
    return {host.partition(":")[0] for host in spec.config.hosts}


def _reachable(operands: Sequence[str], spec: WorkflowSpec) -> bool:
    hosts = {"localhost", "127.0.0.1", *_named_hosts(spec)}
    urls = [w for w in operands if "://" in w or w.startswith(("localhost", "127.0.0.1"))]
    try:
        named = {urlsplit(url if "://" in url else f"//{url}").hostname for url in urls}
    except ValueError:
        return False
    return bool(named) and named <= hosts


def _inside(path: str, folder: str) -> bool:
    whole = PurePosixPath(folder, path)
    return not path.startswith(("~", "$HOME", "${HOME")) and (
        whole.is_relative_to(folder) and ".." not in whole.parts
    )


def _disposable(path: str, workdir: str) -> bool:
    """Whether deleting `path` is harmless: it is in the copy or /tmp, or is /dev/null.

    A relative path is assumed to be in the copy.
    """
    outside = path.startswith(("/", "~", "$HOME", "${HOME"))
    return not outside or any(_inside(path, folder) for folder in (workdir, "/tmp", "/dev/null"))
