"""What Relay reads from the text of tests and of checks."""

import pytest

from relay.proof import manifests, named_files, rust, source
from relay.proof.edits import Edits, FileEdit, Role
from relay.proof.report import ReportedTest

TESTS = {
    "python": '@mark.parametrize(\n    "a", [1]\n)\ndef wanted(a):\n    b = a\n\n    assert b\n',
    "javascript": "  it('wanted', () => {\n    expect(a).toBe(1);\n  });\n",
    "go": "func wanted(t *testing.T) {\n\tif a {\n\t\tt.Fatal()\n\t}\n}\n",
    "rust": "    #[test]\n    fn wanted() {\n        assert!(a);\n    }\n",
    "java": "  @Test\n  void wanted() {\n    assertTrue(a);\n  }\n",
}


@pytest.mark.parametrize("text", TESTS.values(), ids=TESTS)
@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_test_is_found_between_its_neighbours(text, gap):
    file = gap.join((text.replace("wanted", "first"), text, text.replace("wanted", "last")))
    assert source.definitions(file)["wanted"] == text


@pytest.mark.parametrize(
    ("new", "checks_less"),
    [
        ("assert total(a) == 3", False),
        ("assert sum_of(a) == approx(2)", False),
        ("assert total(a) == 2\n    assert total(b) == 1", False),
        ("pass", True),
        ("total(a)", True),
        ("# assert total(a) == 2", True),
        ("assert True", True),
        ("self.assertEqual(2, 2)", True),
        ("expect(true).toBe(true);", True),
        ("assert total(a) == total(a)", True),
        ("assert total(a) == 2 or True", True),
        ("return\n    assert total(a) == 2", True),
        ("try:\n        assert total(a) == 2\n    except Exception:\n        pass", True),
    ],
)
def test_a_changed_expectation_is_told_from_an_emptied_test(new, checks_less):
    old, new = (f"def test_checks_sum():\n    {body}\n" for body in ("assert total(a) == 2", new))
    assert source.checks_less(old, new) is checks_less


def crate(value, expected):
    return f"""\
pub fn one() -> u8 {{
    {value}
}}

#[cfg(test)]
mod tests {{
    const TEXT: &str = r#"
}} "quoted"
"#; // }}
    fn borrow<'a>(c: &'a char) -> bool {{ *c == '}}' || "}}\\"".is_empty() }}
    #[test]
    fn is_one() {{ assert_eq!(super::one(), {expected}); }}
}}
"""


def test_rust_code_is_joined_with_the_unit_tests_of_another_version():
    assert rust.joined(crate(0, 0), crate(1, 1)) == crate(0, 1)
    assert rust.joined(crate(1, 1), "fn untested() {}\n") == "pub fn one() -> u8 {\n    1\n}\n"


@pytest.mark.parametrize(
    "item",
    [
        "#[cfg(test)]\nmod tests;",
        "/// Says.\n#[ignore]\n#[test]\nfn a() {}",
        "#[cfg(test)] mod a {}",
        "#[cfg(test)]\n#[allow(\n    a\n)]\nmod a {}",
        "#[cfg(test)]\nuse a::{b, c};",
        "#[cfg(test)]\nstatic A: [u8; 1] = [1];",
    ],
)
def test_each_form_of_rust_test_is_split_off(item):
    assert rust.split(f"fn a() {{}}\n{item}\nfn b() {{}}\n").tests == (item,)


@pytest.mark.parametrize(
    ("path", "unit", "text"),
    [
        ("a.py", "a.py", 'def one():\n    """\n    >>> one()\n    {}\n    """\n    return {}\n'),
        (
            "a.rs",
            "a.rs (doctests)",
            "/// ```\n/// assert_eq!(one(), {});\n/// ```\nfn one() -> u8 {{ {} }}\n",
        ),
        ("a.rs", "a.rs", "case!(one, {});\nfn one() -> u8 {{ {} }}\n"),
        (
            "a.rs",
            "a.rs",
            "mod a {{\n    #[test]\n    fn one() {{ is({}); }}\n}}\nconst ONE: u8 = {};\n",
        ),
    ],
)
def test_an_edited_test_inside_source_code_has_no_run_in_its_other_form(path, unit, text):
    test = ReportedTest(id="one", name="one", outcome="passed", file=path, unit=unit, inline=True)
    for new, inseparable in ((text.format(1, 1), False), (text.format(0, 0), True)):
        edits = Edits({path: FileEdit(path, Role.CODE, text.format(1, 0), new)})
        assert edits.is_inseparable(test) is inseparable


def test_a_test_that_vitest_finds_in_a_source_file_is_inseparable_if_edited():
    text = "export const one = {};\n\nit('is one', () => {{\n  expect(one).toBe({});\n}});\n"
    test = ReportedTest(id="a.js::is one", name="is one", outcome="passed", file="a.js")
    for new, inseparable in ((text.format(1, 1), False), (text.format(0, 0), True)):
        edits = Edits({"a.js": FileEdit("a.js", Role.CODE, text.format(0, 1), new)})
        assert edits.is_inseparable(test) is inseparable


def test_a_rust_test_that_moves_is_inseparable_only_if_it_is_edited_too():
    test = ReportedTest(id="is_one", name="is_one", outcome="passed", unit="lib.rs", inline=True)
    for expected, inseparable in ((1, False), (0, True)):
        files = [
            FileEdit("a.rs", Role.CODE, crate(0, 1), None),
            FileEdit("a/mod.rs", Role.CODE, None, crate(0, expected)),
        ]
        assert Edits({file.path: file for file in files}).is_inseparable(test) is inseparable


@pytest.mark.parametrize(
    ("name", "new", "changes"),
    [
        ("pyproject.toml", '[project]\nversion = "2"\n[tool.uv]\na = 1', False),
        ("pyproject.toml", '[tool.pytest.ini_options]\naddopts = "-k a"', True),
        ("pyproject.toml", "[tool", True),
        ("package.json", '{"version": "2", "exports": "./a.js"}', False),
        ("package.json", '{"scripts": {"test": "true"}}', True),
        ("package.json", "[" * 100_000, True),
        ("Cargo.toml", '[dependencies]\nproptest = "1"', False),
        ("Cargo.toml", "[lib]\ntest = false", True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_manifest_is_configuration_only_if_its_test_settings_change(name, new, changes):
    assert manifests.changes_test_settings(name, "", new) is changes


FILES = {
    "Makefile": "test: all unit\nall:\n\tpython gen.py\nunit:\n\t@$(SHELL) ci/run.sh\n",
    "ci/run.sh": "set -e\n./app > out.txt\ndiff out.txt want.txt\nsh ci/run.sh\n",
    "package.json": '{"scripts": {"test": "node check.js && eslint ."}}',
    "want.txt": "",
    "value.txt": "",
    "expected.txt": "",
}


@pytest.mark.parametrize(
    ("check", "tests"),
    [
        ("sh greet.sh | diff - want.txt", {"want.txt"}),
        ("diff <(sh greet.sh) want.txt", {"want.txt"}),
        ("diff -u value.txt expected.txt", {"expected.txt"}),
        ('test "$(python3 greet.py)" = hello', set()),
        ("grep -qx new value.txt", set()),
        ("ruff check app.py", set()),
        ("./app < input.txt | grep ok", {"input.txt"}),
        ("cd sub && A=1 python3 -u check.py", {"sub/check.py"}),
        ("uv run python check.py > /dev/null 2>&1", {"check.py"}),
        ("make test", {"ci/run.sh", "want.txt"}),
        ("make", {"ci/run.sh", "want.txt"}),
        ("timeout 60 bash -euo pipefail ci/verify 2>err.log", {"ci/verify"}),
        ("python3.12 check.py", {"check.py"}),
        ("npm test", {"check.js"}),
        ("echo 'unclosed", set()),
    ],
)
def test_the_tests_among_the_files_that_a_check_names(check, tests):
    assert named_files.tests_of(check, FILES.get) == tests
