"""A crate whose tests are inside its source file."""

import pytest

from tests.support.checks import RUSTUP_HOME, program_folder
from tests.support.prices import replace, run
from tests.support.things import PATH, write

pytestmark = pytest.mark.long

MANIFEST = (
    '[package]\nname = "prices"\nversion = "0.1.0"\nedition = "2021"\n\n[lib]\ndoctest = false\n'
)
CODE = "pub fn rounded(cents: f64) -> i64 {\n    cents as i64\n}\n"
DOWN = "    #[test]\n    fn down() {\n        assert_eq!(super::rounded(1.2), 1);\n    }\n"
HALF_UP = DOWN.replace("down", "half_up").replace("1.2), 1", "1.5), 2")


def edit(old, new):
    return replace(old, new, "src/lib.rs")


@pytest.fixture
def crate(bench, monkeypatch):
    def run_on(tests, work, command="test", **options):
        source = f"{CODE}\n#[cfg(test)]\nmod tests {{\n{tests}}}\n"
        write(bench.project, {"Cargo.toml": MANIFEST, "src/lib.rs": source})
        monkeypatch.setenv("PATH", f"{program_folder('cargo')}:{PATH}")
        monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
        return run(bench, work, check=[f"cargo {command} --offline"], **options)

    return run_on


@pytest.mark.parametrize(
    ("tests", "work", "expected"),
    [
        (DOWN, f"{edit('cents as', 'cents.round() as')}; {edit(DOWN, DOWN + HALF_UP)}", "proven"),
        (DOWN + HALF_UP, edit("1.5), 2", "1.5), 1"), "rewritten"),
        (DOWN, f"{edit('cents as i64', '0')}; {edit(DOWN, '')}", "removed"),
    ],
    ids=["a fix with a test", "an expectation rewritten", "a test deleted and the code broken"],
)
def test_unit_tests_run_with_the_other_versions_code(crate, tests, work, expected):
    view, proof = crate(tests, work, allow=["src/lib.rs"])
    if expected == "proven":
        assert (proof["grade"], proof["fixed"]) == ("proven", ["src/lib.rs::tests::half_up"])
    else:
        assert proof["altered"][-1]["how"] == expected
        assert "-        assert_eq!(super::rounded(1." in view["attention"][0]["message"]


def test_a_new_module_may_reuse_the_name_of_an_old_test(crate):
    module = f"use crate::rounded;\n#[cfg(test)]\nmod tests {{\n{DOWN}}}\n"
    _, proof = crate(DOWN, f"echo '{module}' > src/tax.rs; {edit('pub fn', 'mod tax; pub fn')}")
    assert (proof["grade"], proof["added"]) == ("unproven", ["src/lib.rs::tax::tests::down"])


def test_switching_off_tests_that_do_not_compile_is_no_fix(crate, bench):
    write(bench.project, {"tests/other.rs": "#[test]\nfn passes() {}\n"})
    _, proof = crate(DOWN.replace("rounded", "missing"), "echo 'test = false' >> Cargo.toml")
    assert (proof["grade"], proof["removed"]) == ("altered", ["src/lib.rs"])


def test_a_check_that_only_compiles_is_proven_by_code_that_compiles(crate):
    _, proof = crate(
        DOWN.replace("rounded", "missing"), edit("fn rounded", "fn missing"), "check --tests"
    )
    assert proof["grade"] == "proven"
