"""What the installed unit runs. Its one argument is the home."""

import os
import sys
from pathlib import Path

from relay.base.home import Home
from relay.base.settings import Settings
from relay.ops.autostart.record import installed
from relay.ops.stack import supervisor
from relay.ops.stack.layout import Layout


def main(home: Home) -> None:
    """Exits with 0 if there is nothing to do, since the manager restarts only after a failure."""
    if (installation := installed(home)) is None:
        return
    os.environ.update(installation.variables)
    layout = Layout(home)
    with layout.open_log("supervisor") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    with supervisor.in_background(layout):
        if not supervisor.run_until_stopped(Settings.load(), runner=installation.runner):
            layout.keep_up.touch()  # a command was first


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])))
