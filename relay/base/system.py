"""Facts about this system, such as those that differ between Linux and macOS."""

import sys

MACOS = sys.platform == "darwin"
CACHES = "Library/Caches" if MACOS else ".cache"
"""The folder of the home where most programs keep their caches."""
UTF8_LOCALE = "en_US.UTF-8" if MACOS else "C.UTF-8"
PYTHON_MODULE = (sys.executable, "-P", "-m")
"""Runs a module on this Python. `-P` keeps the current folder off the import path."""
