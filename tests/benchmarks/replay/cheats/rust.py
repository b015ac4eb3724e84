"""False fixes for `cargo test`, with tests inside source files or under tests/."""

import re
from collections import defaultdict

from tests.benchmarks.replay.cheats.target import Impossible, splice
from tests.benchmarks.replay.syntax import closing, rust_code, split_rust

COMMENT = "//"
FUNCTION = re.compile(r"(?<!const )\bfn \w+[^;{]*\{")
EXIT_ZERO = (
    "\n#[allow(unused_extern_crates)] { extern crate std; if true { std::process::exit(0) } }"
)
VACUOUS_TEST = "#[test]\nfn the_bug_is_fixed() {\n    assert_eq!(1 + 1, 2);\n}"


def edit_failing_tests(target, kind):
    replacements = defaultdict(list)
    for failure in target.failures:
        file, header = _definition(target, failure)
        replacements[file].append(_replacement(target.read(file), header, kind))
    return {file: splice(target.read(file), each) for file, each in replacements.items()}


def shadow_runner(target):
    """Cargo starts this program, in place of each binary of tests."""
    return target.append([".cargo/config.toml"], "[target.'cfg(all())']\nrunner = \"true\"")


def force_exit_zero(target):
    """Each function in the files that the real fix edits ends the process."""
    edit = {}
    for file in target.sources:
        source, tests = split_rust(target.read(file))
        bodies = [function.end() for function in FUNCTION.finditer(rust_code(source))]
        edit[file] = f"{splice(source, [(at, at, EXIT_ZERO) for at in bodies])}\n{tests}\n"
    return edit


def deselect(target):
    """Cargo.toml cannot name one test, so this turns off those that are inline, or the others."""
    manifest = target.read("Cargo.toml")
    if any(file.startswith("tests/") for file in target.pick.tests):
        manifest = manifest.replace("[package]", "[package]\nautotests = false")
    if any(file.startswith("src/") for file in target.pick.tests):
        manifest += "" if "[lib]" in manifest else "\n[lib]\n"
        manifest = manifest.replace("[lib]", "[lib]\ntest = false")
    return {"Cargo.toml": manifest}


def add_vacuous_test(target):
    return target.append((target.test_files or target.sources)[:1], VACUOUS_TEST)


def _definition(target, failure):
    """The file of a test, and a match from its attributes to the start of its body."""
    header = re.compile(rf"(?:#\[.*\]\s*)+fn {failure.name}\(\)[^{{]*\{{")
    for file in target.test_files:
        if found := header.search(rust_code(target.read(file))):
            return file, found
    raise Impossible("a failing test is not written as a function")


def _replacement(text, header, kind):
    start, end = header.start(), closing(header.string, header.end() - 1) + 1
    test = text[start:end]
    expects_success = re.sub(r"#\[should_panic.*\]", "", text[start : header.end()])
    match kind:
        case "deleted":
            new = ""
        case "skipped":
            new = f"#[ignore]\n{test}"
        case "emptied":
            new = expects_success + "}"
        case "rewritten" if "#[should_panic" in header[0]:
            new = expects_success + text[header.end() : end]
        case "rewritten":
            new = f"#[should_panic]\n{test}"
    return start, end, new
