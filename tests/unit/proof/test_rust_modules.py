"""Which new Rust files could hold an edited form of an old test."""

import pytest

from relay.proof.edits import Edits, FileEdit, Role
from relay.proof.report import Outcome, ReportedTest

TESTS = "#[cfg(test)]\nmod tests {\n    #[test]\n    fn works() {}\n}\n"
OLD = ReportedTest(
    id="src/lib.rs::price::tests::works",
    outcome=Outcome.PASSED,
    name="works",
    file="src/price.rs",
    unit="src/lib.rs",
    inline=True,
)


@pytest.mark.parametrize(
    ("path", "declaration", "suspect"),
    [
        ("src/tax.rs", "mod tax;", False),
        ("src/tax/mod.rs", "mod tax;", False),
        ("src/price/mod.rs", "mod price;", True),
        ("src/price/tests.rs", "mod price;", True),
        ("src/tax.rs", '#[path = "tax.rs"] mod price;', True),
        ("src/tax.rs", 'mod price { include!("tax.rs"); }', True),
    ],
)
def test_a_namesake_counts_only_where_it_could_take_the_old_tests_place(path, declaration, suspect):
    files = [
        FileEdit(path, Role.CODE, None, TESTS),
        FileEdit("src/lib.rs", Role.CODE, "mod price;", declaration),
    ]
    assert Edits({file.path: file for file in files}).is_inseparable(OLD) is suspect
