"""Python imports this at start-up. It installs the hooks, then gives way to any other of its name.

The files in this folder run in the project's interpreter, from 3.7 on, with nothing of Relay's.
"""

import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != FOLDER]

try:
    with open(os.path.join(FOLDER, "imports.py"), "rb") as source:
        # Coverage tools pass over code whose file name is in angle brackets.
        scope = {"__name__": "relay_test_hooks"}
        exec(compile(source.read(), "<relay imports>", "exec"), scope)
        exec("watch(FOLDER)", scope, {"FOLDER": FOLDER})
except Exception:  # noqa: BLE001 - a hook's fault must not become the check's
    pass

this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if error.name != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", this)
