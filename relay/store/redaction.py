"""Takes secrets out of text: values that Relay knows, and anything shaped like a credential."""

import re
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from itertools import islice
from typing import Any

from relay.base.documents import Model
from relay.store import private_keys

REDACTED = "[REDACTED]"
SHORTEST_SECRET = 8  # shorter values are ordinary words too often
SECRET_NAME = re.compile(
    r"(^|_)(KEY|APIKEY|TOKEN|SECRET|PASSWORD|PASSWD|PGPASSWORD)$", re.IGNORECASE
)
URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,256}+:)([^\s/@]{1,256}+)(?=@)")
UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# Relay's own names and words, which a view must show as they are.
REFERENCE = re.compile(r"artifact://[\w.-]+/[0-9a-f]{64}")
VERBATIM_KEY = re.compile(
    r"(\w+_)?(id|tree|commit)|decision|status|cause|mode|severity|verdict|evidence_status|code"
    r"|flag|executor|required_authorization|next_steps|depends_on|allowed_changes|required_capabilities|image_paths"
)
# File names lose only known secrets: `sk-learn-benchmark-results.csv` merely looks like one.
FILE_KEY = re.compile(r"path|file|changed(_files?)?|dropped_files|manifests|left_out")
_names_verbatim = lru_cache(maxsize=1024)(VERBATIM_KEY.fullmatch)
_is_file = lru_cache(maxsize=1024)(FILE_KEY.fullmatch)
SCALARS, SEQUENCES, MAPPINGS = (int, float, type(None)), (list, tuple), (dict, Mapping)
VENDOR_TOKEN = re.compile(
    r"()(?<![A-Za-z0-9])(?!sk-[a-z]{1,12}-[a-z]{1,12}-[a-z-]{1,60}+(?!\w))(?:"  # not a phrase
    r"(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza)[\w-]{20,}+"
    r"|(?:npm|hf)_[A-Za-z0-9]{30,}+|pypi-[\w-]{60,}+|(?:AKIA|ASIA)[0-9A-Z]{16})"
)
KEY_HINT = (
    "PRIVATE KEY|(^|[^A-Za-z0-9])"
    "(sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza|npm_|hf_|pypi-|AKIA|ASIA)"
)
"""A POSIX pattern that matches all text for which `holds_key` is true, and little else."""
ASSIGNMENT = re.compile(r"((?:_KEY|TOKEN|SECRET|PASSWORD|PASSWD)=)[^\s\"'\[$]{8,}+")
# In source code, a call, a lookup or a placeholder is no secret, and a command ends a value.
# A password may hold brackets and operators too, so what follows them must read as code.
OPERAND = r"[\w./:<=-]{0,80}+(?:[\s\"',()\[\]}`]|\Z)"
EXPRESSION = re.compile(
    rf"(?:[+,.]?[A-Za-z_.]{{2,80}}+[(\[]|[$%#]?[{{(`]{{1,2}}+){OPERAND}|\+[\w.]{{1,80}}+\+"
    r"|(?:[A-Za-z_]{1,40}+\.){1,8}[A-Za-z_]{1,40}+[,)]|\$[A-Za-z_]{1,80}+[\"'@]|%s@"
)
OPERATOR = re.compile(r"[;|`<>]|&&")
COMMANDS = re.compile(r"(?:[;|&`<>]++[a-z_./-]*+)++")

# Linear time: a pattern can fail only within a bounded length, or starts only where a word does.
# Group 1 is the part that stays. A pattern is slow, so it is tried only on text with a hint of it.
SHAPES = {
    VENDOR_TOKEN: [
        *("sk-", "k_live_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-"),
        *("xox", "aiza", "npm_", "hf_", "pypi-", "akia", "asia"),
    ],
    re.compile(r"()(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+"): ["eyj"],
    re.compile(r"(\b[Bb]earer |(?i:authorization): Basic )[\w.~+/=-]{16,}+"): ["bearer", "basic"],
    ASSIGNMENT: ["="],
    re.compile(
        r"((?i:api_?key|secret|secret_?key|access_?key|token|password)[\"']?+ ?+[:=] ?+[\"'])"
        r"[^\s\"'\[]{8,256}+(?=[\"'])"
    ): ["key", "secret", "token", "password"],
    URL_PASSWORD: ["://"],
}
HINTS = [hint for hints in SHAPES.values() for hint in hints]


class Secret(StrEnum):
    """Why a piece of text is hidden."""

    KNOWN = "a secret that Relay knows"
    KEY = "a private key"
    POSSIBLE_KEY = "what may be part of a private key"
    SHAPE = "what looks like a credential"


@dataclass(frozen=True, slots=True)
class Hidden:
    start: int
    end: int
    kind: Secret


def hide(text: str, found: Iterable[Hidden]) -> str:
    kept, at = [], 0
    for hidden in found:
        kept.append(text[at : hidden.start])
        at = hidden.end
    return REDACTED.join([*kept, text[at:]])


def hide_keys(texts: Sequence[str]) -> list[str]:
    """Hide the private keys in texts that follow each other as lines."""
    if not (keys := _merged(_keys(whole := "\n".join(texts)))):
        return list(texts)
    lines = iter(hide(whole, keys).split("\n"))
    return ["\n".join(islice(lines, text.count("\n") + 1)) for text in texts]


def holds_key(text: str) -> bool:
    """Whether the text has a private key or a vendor's token. `password=...` does not count."""
    return any(key.labelled for key in private_keys.find(text)) or bool(VENDOR_TOKEN.search(text))


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets: tuple[str, ...] = ()
        self._learning = threading.Lock()
        self.login_tokens: frozenset[str] = frozenset()
        """The secrets that no change may hold either."""
        self.learn(secrets)

    def learn(self, secrets: Iterable[str]) -> None:
        """Add secrets to redact, and each of their lines, since output is handled by line."""
        values = {part.strip() for secret in secrets for part in (secret, *secret.split("\n"))}
        values = {v for v in values if len(v) >= SHORTEST_SECRET and not private_keys.is_label(v)}
        with self._learning:
            if not values.issubset(self.secrets):
                self.secrets = tuple(sorted({*self.secrets, *values}, key=len, reverse=True))

    def learn_login(self, tokens: Collection[str]) -> None:
        self.learn(tokens)
        with self._learning:
            self.login_tokens |= {token for token in tokens if len(token) >= SHORTEST_SECRET}

    def learn_environment(self, variables: Mapping[str, str]) -> None:
        self.learn(value for name, value in variables.items() if SECRET_NAME.search(name))
        passwords = (m[2] for value in variables.values() for m in URL_PASSWORD.finditer(value))
        self.learn(p for p in passwords if p not in ("postgres", "password"))  # common words too

    def text(self, text: str) -> str:
        """Redact known secrets and credential patterns, and replace what Postgres cannot store."""
        text = _storable_text(text)
        may_hold_one = (
            any(map(text.casefold().__contains__, HINTS))
            or any(map(text.__contains__, self.secrets))
            or private_keys.may_be_in(text)
        )
        return hide(text, self.find(text)) if may_hold_one else text

    def find(self, text: str, *, code: bool = False) -> list[Hidden]:
        """Where the secrets are, in order and without overlap. With `code`, expressions stay."""
        found = [*self.find_known(text), *_keys(text), *_shapes(text, code=code)]
        return _merged(found)

    def find_known(self, text: str) -> list[Hidden]:
        present = (secret for secret in self.secrets if secret in text)
        matches = (match for secret in present for match in re.finditer(re.escape(secret), text))
        return _merged([Hidden(*match.span(), Secret.KNOWN) for match in matches])

    def json(self, value: Any, *, strict: bool = False) -> Any:
        """Redact the strings of a JSON value for a log or a view. Keys and identifiers stay.

        `strict` treats file names as any other text, for what leaves the user's machines.
        """

        def redacted(item: Any, key: str) -> Any:
            if isinstance(item, str):
                if not item or REFERENCE.fullmatch(item):
                    return item
                return self.known(item) if not strict and _is_file(key) else self.text(item)
            if isinstance(item, SEQUENCES):
                return [redacted(each, key) for each in item]
            if isinstance(item, SCALARS) or not isinstance(item, MAPPINGS):
                return item
            return {k: v if _is_verbatim(k, v) else redacted(v, k) for k, v in item.items()}

        return redacted(value, "")

    def prose(self, value: Model) -> Model:
        """A copy with only its `Prose` fields redacted, and with every string fit for Postgres."""
        document = _storable(value.model_dump(mode="json"))
        return value.model_validate(document, context={"redact": self.text})

    def known(self, text: str) -> str:
        """Remove only the secrets whose values Relay knows, as is right for a file's name."""
        text = _storable_text(text)
        return hide(text, self.find_known(text))


def _keys(text: str) -> Iterator[Hidden]:
    for key in private_keys.find(text):
        kind = Secret.KEY if key.labelled else Secret.POSSIBLE_KEY
        yield from (Hidden(start, end, kind) for start, end in key.pieces)


def _shapes(text: str, *, code: bool) -> Iterator[Hidden]:
    holds = text.casefold().__contains__
    for shape, hints in SHAPES.items():
        at = 0 if any(map(holds, hints)) else len(text)
        for match in shape.finditer(text, at):
            start, end = match.end(1), match.end()
            if code and match[1] and EXPRESSION.match(text, start):
                continue
            operator = code and shape is ASSIGNMENT and OPERATOR.search(text, start, end)
            if operator and COMMANDS.fullmatch(text, operator.start(), end):
                end = operator.start()
            if end - start >= SHORTEST_SECRET or shape is not ASSIGNMENT:
                yield Hidden(start, end, Secret.SHAPE)


def _merged(found: Iterable[Hidden]) -> list[Hidden]:
    merged: list[Hidden] = []
    for hidden in sorted(found, key=lambda each: each.start):
        if merged and hidden.start < merged[-1].end:
            merged[-1] = replace(merged[-1], end=max(merged[-1].end, hidden.end))
        else:
            merged.append(hidden)
    return merged


def _is_verbatim(key: str, value: Any) -> bool:
    """Whether a value skips redaction because of its key.

    Mappings never do, nor does text that Postgres cannot store.
    """
    if not _names_verbatim(key):
        return False
    if isinstance(value, str):
        return not UNSTORABLE.search(value)
    return not isinstance(value, MAPPINGS)


def _storable_text(text: str) -> str:
    is_plain = text.isascii() and "\0" not in text  # far quicker to see than by the pattern
    return text if is_plain else UNSTORABLE.sub("\ufffd", text)


def _storable(value: Any) -> Any:
    """Replace the characters that Postgres cannot hold, in a string or throughout a JSON value."""
    if isinstance(value, str):
        return _storable_text(value)
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    return [_storable(item) for item in value] if isinstance(value, list) else value
