"""Settings, read from the environment."""

import hashlib
import os
import re
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import platformdirs
from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field

from relay.base import limits, system
from relay.base.disk import Disk
from relay.base.documents import validate
from relay.base.home import Home
from relay.base.names import Name
from relay.base.sizes import Size

VENDORS = ("openai", "anthropic", "relay_acp")
"""The prefixes of the settings that name a model server and its key."""
KEY_VARIABLE = re.compile(r"RELAY_[A-Z_]+_[0-9a-f]{12}_KEY")
SECRET_VARIABLE = re.compile(r"RELAY_[0-9a-f]{12}_(.+)_SECRET")


def _url(example: str, *schemes: str, needs_host: bool = False) -> AfterValidator:
    def check(url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in schemes or parts.port == 0 or (needs_host and not parts.hostname):
            raise ValueError(f"must be a URL such as {example}")
        return url

    return AfterValidator(check)


def _without_secret(url: str) -> str:
    if re.search(r"[@?#\s]", url) or not url.isprintable():
        raise ValueError("goes into every link, so it must hold no login, query or fragment")
    return url.rstrip("/")


def _absolute(path: str | Path) -> str:
    """Make a path absolute, since workers run in another folder than the command does."""
    return os.path.abspath(os.path.expanduser(path))


AbsolutePath = Annotated[Path, AfterValidator(lambda path: Path(_absolute(path)))]
Program = Annotated[str, AfterValidator(lambda name: _absolute(name) if "/" in name else name)]
PostgresUrl = Annotated[
    str,
    _url("postgresql://user:password@host/relay", "postgresql", "postgres", "postgresql+psycopg"),
]
RedisUrl = Annotated[str, _url("redis://:password@host:6379/0", "redis", "rediss", "unix")]
Trimmed = Annotated[str, AfterValidator(str.strip)]
"""Without the space of a pasted value, or the carriage return of a file saved on Windows."""
HttpUrl = Annotated[Trimmed, _url("https://api.openai.com/v1", "http", "https", needs_host=True)]
PublicUrl = Annotated[
    Trimmed,
    _url("https://relay.example.com", "http", "https", needs_host=True),
    AfterValidator(_without_secret),
]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, validate_default=True)

    home_path: Path = Field(
        default_factory=lambda: platformdirs.user_data_path("gpt-relay"),
        validation_alias=AliasChoices("RELAY_HOME", "GPT_CONTROL_HOME"),
    )
    database_url: PostgresUrl | None = Field(None, alias="RELAY_DATABASE_URL")
    redis_url: RedisUrl | None = Field(None, alias="RELAY_REDIS_URL")
    user: Name | None = Field(None, alias="RELAY_USER")
    servers: Literal["auto", "wheels"] = Field("auto", alias="RELAY_SERVERS")
    lease_seconds: float = Field(15, ge=1, le=3600, alias="RELAY_LEASE_SECONDS")
    checkpoint_seconds: float = Field(30, gt=0, alias="RELAY_CHECKPOINT_SECONDS")
    sweep_ms: int = Field(1000, ge=10, alias="RELAY_SWEEP_MS")
    idle_seconds: float = Field(1800, gt=0, alias="RELAY_IDLE_SECONDS")
    slots: int = Field(4, ge=1, le=1000, alias="RELAY_SLOTS")
    max_memory: Size | None = Field(None, alias="RELAY_MAX_MEMORY")
    max_processes: int | None = Field(
        None, ge=1, le=limits.PROCESS_COUNT, alias="RELAY_MAX_PROCESSES"
    )
    max_disk: Size | None = Field(None, alias="RELAY_MAX_DISK")
    min_free_disk: Size = Field(256 * limits.MIB, alias="RELAY_MIN_FREE_DISK")
    capabilities: str = Field("", alias="RELAY_CAPABILITIES")
    runner_name: str | None = Field(None, pattern=r"^\w[\w.-]{0,62}$", alias="RELAY_RUNNER_NAME")
    drain_seconds: float = Field(3600, ge=0, alias="RELAY_DRAIN_SECONDS")
    keep_days: float = Field(30, ge=0, le=36500, alias="RELAY_KEEP_DAYS")
    signing_key_file: AbsolutePath | None = Field(None, alias="RELAY_SIGNING_KEY_FILE")
    log_format: Literal["text", "json"] = Field("text", alias="RELAY_LOG_FORMAT")
    flower_login: str | None = Field(None, repr=False, alias="RELAY_FLOWER_LOGIN")
    watch_port: int = Field(8787, ge=0, le=65535, alias="RELAY_WATCH_PORT")
    watch_token: str | None = Field(None, repr=False, alias="RELAY_WATCH_TOKEN")
    public_url: PublicUrl | None = Field(None, alias="RELAY_PUBLIC_URL")
    github_api_url: HttpUrl | None = Field(None, alias="RELAY_GITHUB_API_URL")
    decider: Literal["openai", "codex", "claude", "rules"] | None = Field(
        None, alias="RELAY_DECIDER"
    )
    decision_model: Trimmed | None = Field(None, alias="GPT_RELAY_DECISION_MODEL")
    codex_bin: Program = Field("codex", alias="RELAY_CODEX_BIN")
    sandbox: Literal["bubblewrap", "srt", "srt-loopback"] = Field(
        "srt" if system.MACOS else "bubblewrap", alias="RELAY_SANDBOX"
    )
    srt_bin: Program = Field("srt", alias="RELAY_SRT_BIN")
    bwrap_bin: Program | None = Field(None, alias="RELAY_BWRAP_BIN")
    openai_api_key: Trimmed | None = Field(None, repr=False, alias="OPENAI_API_KEY")
    openai_base_url: HttpUrl = Field("https://api.openai.com/v1", alias="OPENAI_BASE_URL")
    claude_bin: Program = Field("claude", alias="RELAY_CLAUDE_BIN")
    anthropic_api_key: Trimmed | None = Field(None, repr=False, alias="ANTHROPIC_API_KEY")
    anthropic_base_url: HttpUrl = Field("https://api.anthropic.com", alias="ANTHROPIC_BASE_URL")
    prefer_keys: bool = Field(False, alias="RELAY_PREFER_KEYS")
    expose_login: bool = Field(False, alias="RELAY_EXPOSE_LOGIN")
    codex_home: AbsolutePath = Field(Path("~/.codex"), alias="CODEX_HOME")
    codex_login_origin: HttpUrl | None = Field(None, alias="RELAY_CODEX_LOGIN_ORIGIN")
    claude_config_dir: AbsolutePath = Field(Path("~/.claude"), alias="CLAUDE_CONFIG_DIR")
    claude_token: Trimmed | None = Field(None, repr=False, alias="CLAUDE_CODE_OAUTH_TOKEN")
    claude_login_origin: HttpUrl | None = Field(None, alias="RELAY_CLAUDE_LOGIN_ORIGIN")
    relay_acp_command: str | None = Field(None, alias="RELAY_ACP_COMMAND")
    relay_acp_base_url: HttpUrl | None = Field(None, alias="RELAY_ACP_BASE_URL")
    relay_acp_api_key: Trimmed | None = Field(None, repr=False, alias="RELAY_ACP_API_KEY")
    relay_acp_model: Trimmed | None = Field(None, alias="RELAY_ACP_MODEL")
    relay_acp_session_dir: Trimmed | None = Field(None, alias="RELAY_ACP_SESSION_DIR")
    responses_model: Trimmed = Field("gpt-5.6", alias="GPT_CONTROL_RESPONSES_MODEL")
    mcp_wait_seconds: float = Field(25, gt=0, alias="RELAY_MCP_WAIT_SECONDS")

    @classmethod
    def load(cls, overrides: Mapping[str, str] | None = None) -> "Settings":
        """Read the environment. `overrides` win, and an empty value counts as none."""
        given = {k: v for each in (os.environ, overrides or {}) for k, v in each.items() if v != ""}
        return validate(cls, given, "the environment")

    @cached_property
    def home(self) -> Home:
        return Home(self.home_path.expanduser().resolve())

    @property
    def disk(self) -> Disk:
        return Disk(self.home.path, self.min_free_disk)

    @property
    def sweep_seconds(self) -> float:
        return min(self.sweep_ms / 1000, self.lease_seconds / 6)

    def signing_key_files(self) -> list[Path]:
        """Every file that may sign receipts on this machine. No sandbox may show one."""
        named = (self.signing_key_file, self.current().signing_key_file)
        return [file.resolve() for file in (*named, self.home.signing_key_file) if file]

    def variables(self) -> dict[str, str]:
        """The settings that were set explicitly, and the home, as environment variables."""
        fields = type(self).model_fields
        aliases = {name: fields[name].alias for name in sorted(self.model_fields_set)}
        given = {alias: str(getattr(self, name)) for name, alias in aliases.items() if alias}
        return {**given, "RELAY_HOME": str(self.home.path)}

    def environment(self) -> dict[str, str]:
        """This process's variables, overridden by those that commands passed to the stack."""
        return {**os.environ, **self.variables(), **self.home.variables()}

    def current(self) -> "Settings":
        """The settings, reloaded with the variables that commands passed to the stack."""
        return _loaded(frozenset(self.environment().items()))

    def base_urls(self) -> dict[str, str]:
        """Each vendor's base URL, if set: by these settings, or else by the stack's variables."""
        return {
            vendor: getattr(settings, f"{vendor}_base_url")
            for settings in (self.current(), self)
            for vendor in VENDORS
            if f"{vendor}_base_url" in settings.model_fields_set
        }

    def with_base_urls(self, base_urls: Mapping[str, str]) -> "Settings":
        """A copy with these base URLs, each with only the API key that was given for that URL.

        A vendor not in `base_urls` gets this process's own URL, not one passed to the stack later,
        unless it has no other.
        """
        handed, changes = self.home.variables(), dict[str, str | None]()
        for vendor in VENDORS:
            field = Settings.model_fields[name := f"{vendor}_base_url"]
            url = base_urls.get(vendor) or os.environ.get(str(field.alias)) or field.default
            if not (url := url or getattr(self, name)):
                continue
            own = getattr(self, f"{vendor}_api_key")
            bound = any(key == own and KEY_VARIABLE.fullmatch(n) for n, key in handed.items())
            fits = url == getattr(self, name) and not bound
            key = handed.get(key_variable(vendor, url), own if fits else None)
            changes |= {name: url, f"{vendor}_api_key": key}
        return self.model_copy(update=changes)


@lru_cache(maxsize=8)
def _loaded(environment: frozenset[tuple[str, str]]) -> Settings:
    """`Settings.load`, cached, as every job calls it."""
    return Settings.load(dict(environment))


def secret_variable(root: str, name: str) -> str:
    """The name of the stack variable that holds one workspace's secret."""
    return f"RELAY_{hashlib.sha256(root.encode()).hexdigest()[:12]}_{name}_SECRET"


def key_variable(vendor: str, base_url: str) -> str:
    """The name of the stack variable that holds the API key for one base URL."""
    return f"RELAY_{vendor.upper()}_{hashlib.sha256(base_url.encode()).hexdigest()[:12]}_KEY"
