"""The caps of one run, from the machine's settings and the project's relay.toml."""

import os
from dataclasses import dataclass

import psutil

from relay.base import limits
from relay.base.disk import Disk
from relay.base.settings import Settings
from relay.contracts.config import CONFIG_FILE, ProjectCaps
from relay.sandbox.process import CapExceeded

FEWEST_PROCESSES, PROCESSES_PER_CORE = 4096, 256
LEAST_DISK = 4 * limits.GIB


@dataclass(frozen=True)
class Cap:
    name: str
    """`memory`, `processes` or `disk`."""
    value: int
    source: str
    """Where to raise it."""

    def __str__(self) -> str:
        if self.name == "processes":
            return f"{self.value:,} processes and threads"
        return f"{limits.spell(self.value)} of {self.name}"

    def exceeded(self) -> CapExceeded:
        return CapExceeded(f"stopped at the cap of {self}; use less, or raise {self.source}")


@dataclass(frozen=True)
class Caps:
    memory: Cap
    processes: Cap
    disk: Cap
    home_disk: Disk

    def __str__(self) -> str:
        return f"{self.memory}, {self.processes}, {self.disk}"

    @classmethod
    def of(cls, settings: Settings, project: ProjectCaps | None = None) -> "Caps":
        """The machine's caps, or the project's where they are lower."""

        def lower(name: str, of_machine: int) -> Cap:
            if (own := getattr(project, name, None)) and own < of_machine:
                return Cap(name, own, f"`caps.{name}` in {CONFIG_FILE}")
            return Cap(name, of_machine, f"RELAY_MAX_{name.upper()} on the machine that ran it")

        processes = max(FEWEST_PROCESSES, PROCESSES_PER_CORE * (os.cpu_count() or 1))
        return cls(
            lower("memory", settings.max_memory or psutil.virtual_memory().total // 2),
            lower("processes", settings.max_processes or processes),
            lower("disk", settings.max_disk or max(LEAST_DISK, settings.disk.free() // 2)),
            settings.disk,
        )
