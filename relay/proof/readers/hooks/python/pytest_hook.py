"""Adds a plugin to the outermost pytest session. Under xdist that is the controller's."""

from __future__ import annotations

import os
import traceback
from collections import Counter
from contextlib import suppress
from typing import Any

from .journal import Journal, begin


def install(module: Any) -> None:
    """An entry point would show in `pip list`, and be off wherever autoloading is."""
    prepare = module._prepareconfig

    def prepare_with_plugin(*arguments: Any, **options: Any) -> Any:
        journal = begin()
        if journal is None:
            return prepare(*arguments, **options)
        try:
            config = prepare(*arguments, **options)
        except BaseException as error:
            with suppress(Exception):
                if isinstance(error, module.ConftestImportFailure):
                    journal.load_error(str(error.path), _cause(error))
            journal.close(finished=False)
            raise
        with suppress(Exception):
            plugin = Plugin(journal, str(getattr(config, "rootpath", None) or config.rootdir))
            config.pluginmanager.register(plugin, "relay-results")
            config.add_cleanup(plugin.close)
        return config

    module._prepareconfig = prepare_with_plugin


class Plugin:
    def __init__(self, journal: Journal, root: str) -> None:
        self.journal, self.root = journal, root
        self.session: Any = None
        self.interrupted = False
        self.called: set[str] = set()
        self.ended: Counter[str] = Counter()
        self.attempts: Counter[str] = Counter()

    def pytest_sessionstart(self, session: Any) -> None:
        self.session = session

    def pytest_keyboard_interrupt(self) -> None:
        self.interrupted = True

    def pytest_internalerror(self) -> None:
        self.interrupted = True

    def pytest_collectreport(self, report: Any) -> None:
        with suppress(Exception):
            if report.failed:
                self.journal.load_error(self.path(report), _errors(report.longreprtext))
            elif report.skipped:
                self.record(report, "skipped")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.attempts[nodeid] += 1

    def pytest_runtest_logreport(self, report: Any) -> None:
        """A failure is written at once, and a pass only after its teardown."""
        with suppress(Exception):
            node = report.nodeid
            if report.outcome == "rerun":
                self.record(report, "failed", _failure(report))
                self.attempts[node] += 1
                self.called.discard(node)
                return
            if report.failed:
                self.record(report, "failed", _failure(report))
            elif report.skipped:
                self.record(report, "skipped")
            elif report.when == "call":
                self.called.add(node)
            elif report.when == "teardown" and node in self.called:
                self.record(report, "passed")
            if report.when == "???":  # an xdist worker crashed
                self.interrupted = True
            elif report.when == "teardown":
                self.called.discard(node)
                self.ended[node] += 1

    def path(self, report: Any) -> str:
        return os.path.join(self.root, report.nodeid.partition("::")[0])

    def record(self, report: Any, outcome: str, message: str = "") -> None:
        given, separator, inner = report.nodeid.partition("::")
        file = self.journal.relative(self.path(report)) if given else None
        location = getattr(report, "location", None) or ("", 0, "")
        doctest = str(location[2]).startswith("[doctest]")
        name = inner.partition("[")[0].rpartition("::")[2]
        self.journal.test(
            id=(file or given) + separator + inner,
            attempt=self.attempts[report.nodeid],
            outcome=outcome,
            name=name.rpartition(".")[2] if doctest else name.partition("@")[0],
            file=file,
            unit=file or given,
            inline=doctest,
            message=message,
        )

    def close(self) -> None:
        with suppress(Exception):
            self.journal.close(finished=not self.interrupted and not self.left_tests())

    def left_tests(self) -> bool:
        if self.session is None or self.session.config.option.collectonly:
            return False
        if not self.ended and (self.session.shouldfail or self.session.shouldstop):
            return True
        return bool(sum(self.ended.values()) < self.session.testscollected)


def _failure(report: Any) -> str:
    """The place and the assertion. pytest's own text starts with the test's whole source."""
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is None:
        return str(report.longreprtext)
    entries = getattr(report.longrepr.reprtraceback, "reprentries", ())
    places = [entry.reprfileloc for entry in entries if getattr(entry, "reprfileloc", None)]
    first, *deeper = [f"{place.path}:{place.lineno}" for place in places or [crash]]
    return "\n".join([f"{first}: {crash.message}", *(f"  in {place}" for place in deeper[-5:])])


def _errors(text: str) -> str:
    """Put the lines that pytest marks as the error before the traceback that ends with them."""
    lines = text.splitlines()
    marked = [line[1:].strip() for line in lines if line.startswith("E  ")]
    return "\n".join(marked + [line for line in lines if not line.startswith("E  ")])


def _cause(error: Any) -> str:
    cause = error.__cause__ or error.__context__ or error
    return "".join(traceback.format_exception_only(type(cause), cause)) + f"in {error.path}"
