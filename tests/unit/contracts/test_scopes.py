import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.contracts.scopes import Boundary, check_scope, contains, matches

paths = st.lists(st.sampled_from(["a", "b", "ab", ".a", "a.py"]), min_size=1, max_size=4).map(
    "/".join
)
scopes = st.lists(st.sampled_from(["a", "b", "*", "**", "a*", "*.py"]), min_size=1, max_size=3).map(
    "/".join
)


@pytest.mark.parametrize(
    ("scope", "path", "in_a_contract", "as_typed"),
    [
        ("src/**", "src/a/b.py", True, True),
        ("src/**", "src2/a.py", False, False),
        ("src/**/*.py", "src/a.py", False, True),
        ("**/*.md", "a.md", False, True),
        ("src", "src/a.py", False, True),
        ("src/*", "src/a/b.py", False, False),
        ("src/*", "src/.hidden", True, True),
        ("src/*", "src/[id].tsx", True, True),
        ("*.txt", "new\nline.txt", True, True),
        ("SRC/**", "src/a.py", False, False),
    ],
)
def test_what_a_scope_covers(scope, path, in_a_contract, as_typed):
    assert matches(scope, path) == in_a_contract
    assert matches(scope, path, loosely=True) == as_typed


@pytest.mark.parametrize(
    "scope", ["", "/a", "a//b", "a/", "a/../b", "a;b", "a?", "a**", "a.", "nul.txt", "C:\\a"]
)
def test_what_is_no_scope(scope):
    with pytest.raises(ValueError, match=re.escape(repr(scope.replace("\\", "/")))):
        check_scope(scope)


def test_many_stars_cannot_make_matching_run_away():
    assert not matches("/".join(["**", "*a" * 20] * 10) + "/b", "/".join(["a" * 200] * 100))


@given(scopes, paths)
def test_matching_agrees_with_the_rule_written_as_a_regular_expression(scope, path):
    pattern = re.escape(scope).replace(r"\*\*", "\0").replace(r"\*", "[^/]*").replace("\0", ".*")
    assert matches(scope, path) == bool(re.fullmatch(pattern, path))


@given(scopes, scopes, paths)
def test_a_contained_scope_covers_nothing_more(outer, inner, path):
    assert not (contains(outer, inner) and matches(inner, path)) or matches(outer, path)


@given(st.lists(scopes, max_size=2), st.lists(scopes, max_size=2), st.booleans(), paths)
def test_narrowing_never_makes_a_path_writable(first, second, loose, path):
    boundary = Boundary().narrowed(first)
    assert not boundary.objection(path) or boundary.narrowed(second, loose=loose).objection(path)


@given(scopes, paths)
def test_a_prohibition_beats_any_allowance(scope, path):
    boundary = Boundary(forbidden=[scope]).narrowed(["**", path])
    assert not matches(scope, path) or boundary.objection(path) == "forbidden"


@pytest.mark.parametrize(
    "entry", ["secrets", "secrets/", "./secrets/**", "/secrets", "secrets\\**"]
)
def test_a_prohibition_holds_however_it_is_typed(entry):
    assert Boundary(forbidden=[entry]).objection("secrets/a/key") == "forbidden"
