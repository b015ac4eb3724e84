"""Listens to the result object of the outermost unittest suite, whichever runner made it."""

from __future__ import annotations

import atexit
import os
import re
import sys
import traceback
from collections import Counter
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from .journal import Journal, begin

OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addSubTest": "failed",
    "addUnexpectedSuccess": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}
FIXTURE = re.compile(r"(setUp|tearDown)(Class|Module) \((.+)\)")
LIBRARY = os.path.dirname(os.__file__)


def install(unittest: Any) -> None:
    hook = Hook()
    for owner, name, around in (
        (unittest.TestProgram, "__init__", hook.run_program),
        (unittest.BaseTestSuite, "__call__", hook.run_suite),
    ):
        setattr(owner, name, _wrapped(getattr(owner, name), around))
    atexit.register(hook.note_script_that_did_not_load)


def _wrapped(method: Any, around: Any) -> Any:
    @wraps(method)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        return around(partial(method, *arguments, **options), *arguments, *options.values())

    return wrapper


class Hook:
    def __init__(self) -> None:
        self.program: Journal | None = None
        """The journal of a `unittest.main` that is still loading its tests."""
        self.used = False

    def run_program(self, run: Any, *_: Any) -> None:
        """Start the journal before the tests are imported, which may end the process."""
        journal = begin()
        if journal is None:
            run()
            return
        self.program, self.used = journal, True
        try:
            run()
        except Exception as error:
            with suppress(Exception):
                if self.program:
                    _load_error(journal, "".join(traceback.format_exc()), repr(error))
            raise
        finally:
            if self.program:
                self.program = None
                journal.close(finished=False)

    def run_suite(self, run: Any, suite: Any, result: Any = None, *_: Any) -> Any:
        journal, self.program = self.program or begin(), None
        if journal is None:
            return run()
        self.used, finished = True, False
        listener, expected = Listener(journal, result), 0
        with suppress(Exception):
            listener.attach()
            expected = suite.countTestCases()
        try:
            returned = run()
            finished = not getattr(result, "shouldStop", False) or listener.started >= expected
            return returned
        finally:
            with suppress(Exception):
                journal.close(finished=finished)
                listener.detach()

    def note_script_that_did_not_load(self) -> None:
        """`python test_x.py` may raise before it comes to `unittest.main()`."""
        with suppress(Exception):
            if self.used or not hasattr(sys, "last_value"):
                return
            with open(sys.argv[0], "rb") as script:
                journal = begin() if b"unittest.main(" in script.read() else None
            if journal:
                journal.load_error(sys.argv[0], _failure((None, sys.last_value, None)))


class Listener:
    def __init__(self, journal: Journal, result: Any) -> None:
        self.journal, self.result = journal, result
        self.started = 0
        self.seen: Counter[str] = Counter()

    def attach(self) -> None:
        """Wrap the object's methods, since a subclass need not call those of its base."""
        for name in ("startTest", *OUTCOMES):
            if hasattr(self.result, name):
                method = getattr(self.result, name)
                setattr(self.result, name, _wrapped(method, partial(self.hear, name)))

    def detach(self) -> None:
        for name in ("startTest", *OUTCOMES):
            vars(self.result).pop(name, None)

    def hear(self, name: str, run: Any, test: Any, *details: Any) -> Any:
        with suppress(Exception):
            if name == "startTest":
                self.started += 1
                self.seen[self.describe(test)["id"]] += 1
            elif name != "addSubTest":
                self.record(getattr(test, "test_case", test), OUTCOMES[name], details)
            elif details[1] is not None:
                self.record(test, "failed", details[1:], details[0]._subDescription() + " ")
        return run()

    def record(self, test: Any, outcome: str, details: Any, prefix: str = "") -> None:
        message = ""
        if outcome == "failed":
            message = prefix + _failure(details[0]) if details else "Unexpected success"
        fixture = FIXTURE.fullmatch(test.id())
        if type(test).__name__ == "_FailedTest":
            _load_error(self.journal, str(test._exception), test._testMethodName)
        elif fixture:
            self.record_fixture(fixture, outcome, message)
        else:
            fields = self.describe(test)
            if self.seen[fields["id"]] > 1:
                fields["id"] += f" #{self.seen[fields['id']]}"
            self.journal.test(outcome=outcome, message=message, **fields)

    def record_fixture(self, fixture: Any, outcome: str, message: str) -> None:
        """The tests of a class or module whose set-up fails or skips are never heard of."""
        stage, scope, owner = fixture.groups()
        module = owner
        while module and module not in sys.modules:
            module = module.rpartition(".")[0]
        fields = self.locate(f"{owner}.{stage}{scope}", module, stage + scope)
        if stage != "setUp" or outcome != "failed":
            self.journal.test(outcome=outcome, message=message, **fields)
        elif scope == "Class":
            self.journal.load_error(fields["id"].rpartition(".")[0], message)
        else:
            self.journal.load_error(_source(module) or module, message)

    def describe(self, test: Any) -> dict[str, Any]:
        doctest = getattr(test, "_dt_test", None)
        if doctest:
            file = self.journal.relative(doctest.filename or "/")
            name = doctest.name.rpartition(".")[2]
            return {"id": test.id(), "name": name, "file": file, "unit": file or "", "inline": True}
        function = getattr(test, "_testFunc", None)
        if function:
            name = function.__name__
            return self.locate(f"{function.__module__}.{name}", function.__module__, name)
        return self.locate(test.id(), type(test).__module__, getattr(test, "_testMethodName", ""))

    def locate(self, given: str, module: str, name: str) -> dict[str, Any]:
        """Name the module by its place in the workspace, however it was imported."""
        file = self.journal.relative(_source(module) or "/")
        if file and given.startswith(module + "."):
            given = os.path.splitext(file)[0].replace("/", ".") + given[len(module) :]
        return {"id": given, "name": name, "file": file, "unit": file or module}


def _source(module: str) -> str | None:
    return getattr(sys.modules.get(module), "__file__", None)


def _is_project_file(path: str) -> bool:
    return not path.startswith((LIBRARY, "<"))


def _load_error(journal: Journal, text: str, name: str) -> None:
    """The loader keeps only a traceback's text, where the first of the project's files is it."""
    files = filter(_is_project_file, re.findall(r'^ *File "(.+)", line \d+', text, re.MULTILINE))
    last_line = text.strip().rpartition("\n")[2]
    journal.load_error(next(files, name), f"{last_line}\n{text}")


def _failure(exc_info: Any) -> str:
    """The place and the assertion, then the calls that led there."""
    error = exc_info[1]
    frames = traceback.extract_tb(exc_info[2] or error.__traceback__)
    own = [frame for frame in frames if _is_project_file(frame.filename)]
    place = f"{own[0].filename}:{own[0].lineno}: " if own else ""
    said = "".join(traceback.format_exception_only(type(error), error))
    return place + said + "".join(traceback.format_list(own[-5:]))
