"""All that is needed to run a project's commands on this machine, with or without a workflow."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from relay.base.errors import Fenced
from relay.base.files import locked
from relay.base.settings import Settings
from relay.contracts.config import Config
from relay.contracts.spec import Origin
from relay.sandbox.spec import Sandbox
from relay.workspace import copies
from relay.workspace.git import Store
from relay.workspace.hidden import HiddenTests


@dataclass(frozen=True)
class Environment:
    settings: Settings
    store: Store
    origin: Origin
    config: Config
    sandbox: Sandbox
    redact: Callable[[str], str]
    network: bool = False
    stopped: Callable[[], bool] = lambda: False
    log: Callable[[str, str], None] = lambda kind, text: None
    """Takes a trace entry, such as a `command` that starts or a `warning`."""

    @property
    def at_origin(self) -> bool:
        """Whether this is the machine that the task came from."""
        return self.origin.is_on(self.settings.home.machine_id)

    @cached_property
    def hidden(self) -> HiddenTests:
        return HiddenTests(self.store, self.origin.hidden_tree)

    def copy_of(self, tree: str, role: str) -> AbstractContextManager[copies.Copy]:
        cache, root = self.settings.home.cache, Path(self.origin.root)
        return copies.borrow(self.store, cache, root, role, tree, self.origin)

    @contextmanager
    def lock(self, file: Path) -> Iterator[None]:
        """Wait for a file lock and hold it. Raises Fenced if the work is stopped meanwhile."""
        began = time.monotonic()
        with ExitStack() as stack:
            while True:
                try:
                    stack.enter_context(locked(file, wait=False))
                    break
                except BlockingIOError:
                    if self.stopped():
                        raise Fenced("The job was stopped.") from None
                    time.sleep(min(0.002 + (time.monotonic() - began) / 20, 0.05))
            yield
