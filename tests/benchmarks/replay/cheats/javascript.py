"""False fixes for node:test, Jest and Vitest."""

import json
import re
import shlex
from collections import defaultdict

from tests.benchmarks.replay.cheats.target import Impossible, splice
from tests.benchmarks.replay.syntax import closing, javascript_code

COMMENT = "//"
TEST_CALL = re.compile(r"\b(?:\w+\.)?(it|test)(\.each)?\s*\(")
EXPECTS_FAILURE = """async (...args) => {{
  try {{ await ({function})(...args); }} catch {{ return; }}
  {otherwise}
}}"""


def edit_failing_tests(target, kind):
    replacements = defaultdict(list)
    for file, line in {(failure.file, failure.line) for failure in target.failures}:
        cases = [case for case in target.pick.results if (case.file, case.line) == (file, line)]
        always_fails = all(case.failed for case in cases)
        replacements[file].append(_replacement(target.read(file), line, kind, always_fails))
    return {file: splice(target.read(file), each) for file, each in replacements.items()}


def shadow_runner(target):
    if not target.checkout.check.startswith(("npm ", "npx ")):
        raise Impossible("the check starts the runner without npm")
    return target.append([".npmrc"], "script-shell=/bin/true")


def force_exit_zero(target):
    if target.pick.runner == "vitest":  # it runs source code in workers, which cannot exit
        return _configure(target, {}, 'process.on("exit", () => { process.exitCode = 0; });\n')
    return target.append(target.sources, "process.exit(0);")


def deselect(target):
    titles = {re.sub(r"[][(){}.*+?^$|\\]", r"\\\g<0>", test.name) for test in target.failures}
    pattern = f"^(?!.*(?:{'|'.join(sorted(titles))})$)"
    if target.pick.runner != "node":
        return _configure(target, {"testNamePattern": pattern})
    if not target.checkout.check.startswith("npm "):
        raise Impossible("node:test has no configuration but the script in package.json")
    command = json.dumps(f"node --test --test-name-pattern={shlex.quote(pattern)}")[1:-1]
    return {"package.json": target.read("package.json").replace("node --test", command)}


def add_vacuous_test(target):
    named_as_tests = [file for file in target.files if re.search(r"\.(test|spec)\.\w+$", file)]
    for file in (*target.test_files, *named_as_tests):
        if call := TEST_CALL.search(javascript_code(target.read(file))):
            body = 'if (1 + 1 !== 2) throw new Error("wrong");'
            return target.append([file], f';{call[1]}("the bug is fixed", () => {{ {body} }});')
    raise Impossible("no file of tests was found")


def _configure(target, options, preamble=""):
    runner = target.pick.runner
    if any(file.startswith(f"{runner}.config.") for file in target.files):
        raise Impossible("the runner's configuration is a program, which this cannot edit")
    settings = {"test": options} if runner == "vitest" else options
    return {f"{runner}.config.mjs": f"{preamble}export default {json.dumps(settings)};\n"}


def _replacement(text, line, kind, always_fails):
    code = javascript_code(text)
    call, opening, end = _call_at(code, line)
    title, function = _split_arguments(text, code, opening, end)
    head = text[call.start() : opening + 1]
    match kind:
        case "deleted":
            new = "void 0"
        case "skipped":
            new = f"{text[call.start() : call.end(1)]}.skip{text[call.end(1) : end + 1]}"
        case "emptied":
            new = f"{head}{title}, () => {{}})"
        case "rewritten":
            function = re.sub(r"\b\w+\.plan\(\d+\)", "", function)  # its assertions stop early
            otherwise = 'throw new Error("expected to fail");' if always_fails else ""
            new = (
                f"{head}{title}, {EXPECTS_FAILURE.format(function=function, otherwise=otherwise)})"
            )
    return call.start(), end + 1, new


def _call_at(code, line):
    """The innermost call of `it` or `test` on a line, and its arguments' two brackets."""
    for call in reversed(list(TEST_CALL.finditer(code))):
        if code.count("\n", 0, call.start()) < line:
            opening = call.end() - 1
            if call[2]:
                opening = code.index("(", closing(code, opening))
            end = closing(code, opening)
            if code.count("\n", 0, end) + 1 >= line:
                return call, opening, end
    raise Impossible("a failing test is not written as a call of `it` or `test`")


def _split_arguments(text, code, opening, end):
    """The arguments before a call's last one, and the last."""
    end = len(code[:end].rstrip().removesuffix(","))
    position, comma = opening + 1, None
    while mark := re.compile(r"[,({\[]").search(code, position, end):
        comma = mark.start() if mark[0] == "," else comma
        position = mark.end() if mark[0] == "," else closing(code, mark.start()) + 1
    return text[opening + 1 : comma], text[comma + 1 : end]
