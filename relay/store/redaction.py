"""Takes secrets out of text: values that Relay knows, and anything shaped like a credential."""

import re
import threading
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from relay.base.documents import Model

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
KEY_BEGINS = re.compile(r"-----BEGIN [A-Z ]{0,40}PRIVATE KEY")
KEY_ENDS = re.compile(r"-----END [A-Z ]{0,40}PRIVATE KEY[A-Z ]{0,8}-----")
PRIVATE_KEY = re.compile(
    rf"{KEY_BEGINS.pattern}[^\n]{{0,20}}(\n|\\n)[+-]?(Proc-Type|\s{{0,20}}[A-Za-z0-9+/]{{20}})"
)
VENDOR_TOKEN = re.compile(
    r"()(?<![A-Za-z0-9])(?!sk-[a-z]{1,12}-[a-z]{1,12}-[a-z-]{1,60}+(?!\w))(?:"  # not a phrase
    r"(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza)[\w-]{20,}+"
    r"|(?:npm|hf)_[A-Za-z0-9]{30,}+|pypi-[\w-]{60,}+|(?:AKIA|ASIA)[0-9A-Z]{16})"
)

# Linear time: a pattern can fail only within a bounded length, or starts only where a word does.
# Group 1 is the part that stays. A pattern is slow, so it is tried only on text with a hint of it.
SHAPES = {
    re.compile(rf"(){KEY_BEGINS.pattern}.*?(?:{KEY_ENDS.pattern}|\Z)", re.DOTALL): ["-----begin"],
    VENDOR_TOKEN: [
        *("sk-", "k_live_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-"),
        *("xox", "aiza", "npm_", "hf_", "pypi-", "akia", "asia"),
    ],
    re.compile(r"()(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+"): ["eyj"],
    re.compile(r"(\b[Bb]earer |(?i:authorization): Basic )[\w.~+/=-]{16,}+"): ["bearer", "basic"],
    re.compile(r"((?:_KEY|TOKEN|SECRET|PASSWORD|PASSWD)=)[^\s\"'\[$]{8,}+"): ["="],
    re.compile(
        r"((?i:api_?key|secret|secret_?key|access_?key|token|password)[\"']?+ ?+[:=] ?+[\"'])"
        r"[^\s\"'\[]{8,256}+(?=[\"'])"
    ): ["key", "secret", "token", "password"],
    URL_PASSWORD: ["://"],
}


def holds_key(text: str) -> bool:
    """Whether the text has a private key or a vendor's token. `password=...` does not count."""
    return bool(PRIVATE_KEY.search(text) or VENDOR_TOKEN.search(text))


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: tuple[str, ...] = ()
        self._learning = threading.Lock()
        self.login_tokens: frozenset[str] = frozenset()
        """The secrets that no change may hold either."""
        self.learn(secrets)

    def learn(self, secrets: Iterable[str]) -> None:
        """Add secrets to redact, and each of their lines, since output is handled by line."""
        values = {part.strip() for secret in secrets for part in (secret, *secret.split("\n"))}
        with self._learning:
            known = {*self._secrets, *(value for value in values if len(value) >= SHORTEST_SECRET)}
            self._secrets = tuple(sorted(known, key=len, reverse=True))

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
        text = self.known(text)
        holds = text.casefold().__contains__
        for shape, hints in SHAPES.items():
            if any(map(holds, hints)):
                text = shape.sub(rf"\1{REDACTED}", text)
        return text

    def json(self, value: Any, *, strict: bool = False) -> Any:
        """Redact the strings of a JSON value for a log or a view. Keys and identifiers stay.

        `strict` treats file names as any other text, for what leaves the user's machines.
        """

        def redacted(item: Any, key: str) -> Any:
            if isinstance(item, Mapping):
                return {k: v if _is_verbatim(k, v) else redacted(v, k) for k, v in item.items()}
            if isinstance(item, list | tuple):
                return [redacted(each, key) for each in item]
            if not isinstance(item, str) or REFERENCE.fullmatch(item):
                return item
            is_file = not strict and FILE_KEY.fullmatch(key)
            return self.known(item) if is_file else self.text(item)

        return redacted(value, "")

    def prose(self, value: Model) -> Model:
        """A copy with only its `Prose` fields redacted, and with every string fit for Postgres."""
        document = _storable(value.model_dump(mode="json"))
        return value.model_validate(document, context={"redact": self.text})

    def known(self, text: str) -> str:
        """Remove only the secrets whose values Relay knows, as is right for a file's name."""
        text = UNSTORABLE.sub("\ufffd", text)
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return text


def _is_verbatim(key: str, value: Any) -> bool:
    """Whether a value skips redaction because of its key.

    Mappings never do, nor does text that Postgres cannot store.
    """
    plain = not isinstance(value, Mapping) and not UNSTORABLE.search(
        value if isinstance(value, str) else ""
    )
    return plain and bool(VERBATIM_KEY.fullmatch(key))


def _storable(value: Any) -> Any:
    """Replace the characters that Postgres cannot hold, in a string or throughout a JSON value."""
    if isinstance(value, str):
        return UNSTORABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    return [_storable(item) for item in value] if isinstance(value, list) else value
