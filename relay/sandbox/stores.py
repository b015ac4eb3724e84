"""The folders outside a project where package and version managers keep what they download."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from relay.base import system

# The variable that moves each of these folders of the home, and the stores in it.
BASES = {".cache/": "XDG_CACHE_HOME", ".local/share/": "XDG_DATA_HOME", "go/": "GOPATH"}


@dataclass(frozen=True)
class ToolStore:
    default: str
    """Its place in the home."""
    programs: tuple[str, ...] = ()
    """The user's is lent if one of these is on PATH. With none, only what `setup` made is lent."""
    variable: str | None = None
    """The variable that names another place."""
    parts: tuple[str, ...] = ("",)
    """What is lent of it. The rest may hold credentials."""
    holds_toolchains: bool = False
    """Whether its programs cannot start without it."""
    relocatable: bool = False
    """Whether it is shown at the default place, wherever the user has it."""

    def location(self, variables: Mapping[str, str], home: Path) -> Path:
        """Return where a user with these variables has it."""
        if (named := Path(variables.get(self.variable or "", ""))).is_absolute():
            return named
        for base, variable in BASES.items():
            moved = Path(variables.get(variable, "").partition(":")[0])
            if self.variable and self.default.startswith(base) and moved.is_absolute():
                return moved / self.default.removeprefix(base)
        return home / self.default


PNPM = ToolStore(
    "Library/pnpm" if system.MACOS else ".local/share/pnpm",
    ("pnpm",),
    "PNPM_HOME",
    (".tools", "package-manager-store", "store"),
)
STORES = (
    ToolStore(".rustup", ("rustup",), "RUSTUP_HOME", holds_toolchains=True),
    ToolStore(".volta", ("volta",), "VOLTA_HOME", holds_toolchains=True),
    ToolStore(".asdf", ("asdf",), "ASDF_DATA_DIR", holds_toolchains=True),
    ToolStore(".tool-versions", ("asdf",), holds_toolchains=True),
    ToolStore(".local/share/mise", ("mise",), "MISE_DATA_DIR", holds_toolchains=True),
    ToolStore(".local/share/uv/python", ("uv",), "UV_PYTHON_INSTALL_DIR", holds_toolchains=True),
    # Cargo also writes lock files into its home, which may be in a read-only system folder.
    ToolStore(".cargo", ("cargo",), "CARGO_HOME", ("registry", "git"), relocatable=True),
    ToolStore("go/pkg/mod", ("go",), "GOMODCACHE"),
    ToolStore(".cache/node/corepack", ("corepack", "pnpm", "yarn"), "COREPACK_HOME"),
    PNPM,
    ToolStore(".yarn/berry", ("yarn",), parts=("cache",)),
    ToolStore(".m2/repository", ("mvn",)),
    *map(ToolStore, (".gem", ".nuget/packages")),
    *map(ToolStore, (".local/share/virtualenvs", f"{system.CACHES}/pypoetry/virtualenvs")),
)
LOCATION_VARIABLES = (*BASES.values(), *(store.variable for store in STORES if store.variable))
PNPM_STORE_VARIABLES = ("npm_config_store_dir", "pnpm_config_store_dir")  # before and since 11
