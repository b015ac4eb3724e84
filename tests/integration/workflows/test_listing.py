"""Filtering, searching and paging the list of workflows."""

import json
from dataclasses import replace

import pytest

from relay.base.errors import InvalidInput, LimitExceeded
from relay.workflows import listing
from relay.workflows.listing import Filter
from tests.support import history
from tests.support.history import Copy
from tests.support.things import node

FIX = "echo new > value.txt"


def found(bench, folder=None, **wanted):
    page = bench.client.workflows(replace(Filter.of(**wanted), folder=folder), 1000)
    return [each.run_id for each in page.entries]


def test_a_search_takes_words_in_any_order_and_case_and_no_character_as_a_pattern(bench):
    bench.run(FIX, deliver="patch")
    copies = [
        Copy("W-x", "Raise the limit to 100% of ÜBERGRÖSSE", "shop", "src/max_size.py"),
        Copy("W-y", "Raise the limit to 1000", "shop", "src/maxisize.py"),
        Copy("W-z", "Escape C:\\temp. " + "Pad. " * 200 + "Zebra", "docs", "cafe\u0301.md"),
    ]
    history.fill(bench.engine.database, bench.run_id, copies)
    expected = {
        "LIMIT  raise": ["W-y", "W-x"],
        "100%": ["W-x"],
        "max_size": ["W-x"],
        "übergröße": ["W-x"],
        "limit maxisize.PY": ["W-y"],
        "\\": ["W-z"],
        "zebra": ["W-z"],
        "café": ["W-z"],
        "w-y": ["W-y"],
        "value.txt": [bench.run_id],
        "limit zebra": [],
        "' OR 1=1 --": [],
    }
    assert {search: found(bench, search=search) for search in expected} == expected


def test_a_search_confirms_no_guess_at_a_secret(bench):
    token, known = "ghp_" + "7Q" * 18, "hunter2hunter2"
    bench.engine.redactor.learn([known])
    objective = f"Make the value new for our customers now, and sign in with {token} or {known}"
    bench.run(f"{FIX}; touch {known}.txt", task=objective, deliver="patch")
    assert found(bench, search="sign in redacted .txt") == [bench.run_id]
    assert [
        guess for guess in (token, "ghp_7", known, "hunter") if found(bench, search=guess)
    ] == []
    assert known not in bench.client.workflows().entries[0].model_dump_json()


def test_filters_combine_and_pages_neither_skip_nor_repeat(bench):
    bench.run(FIX, deliver="patch")
    done, copies = bench.run_id, history.fill(bench.engine.database, bench.run_id)
    bench.client.pause(paused := bench.submit())
    working = bench.submit()
    assert found(bench, state=["working"]) == [working]
    assert found(bench, state=["Waiting"]) == found(bench, state=["PAUSED"]) == [paused]
    assert found(bench, grade=["none"]) == [working, paused]
    assert found(bench, grade=["proven"], project="project") == [done]
    assert found(bench, person="nobody") == found(bench, grade=["altered"]) == []
    assert found(bench, state=["working"], folder=str(bench.project.parent)) == [working]
    assert found(bench, folder=str(bench.project)[:-1]) == []
    shop = [copy.run_id for copy in reversed(copies) if copy.project == "shop"]
    assert found(bench, project="shop", state=[""], person="") == shop

    wanted, after, paged = Filter.of(state=["completed", "waiting", "working"]), None, []
    while after or not paged:
        page = bench.client.workflows(wanted, 101, after)
        paged, after = [*paged, *(each.run_id for each in page.entries)], page.next_cursor
    assert paged == [working, paused, done, *(copy.run_id for copy in reversed(copies))]
    with bench.engine.database.begin() as connection:
        assert listing.projects(connection) == ["billing", "docs", "project", "shop"]
        assert listing.people(connection) == [bench.view()["workflow"]["person"]]


def test_a_graph_is_one_row_which_its_nodes_objectives_find(bench, tmp_path):
    nodes = [node("left", "touch a.txt", objective="Mend the gutter"), node("right", "touch b.txt")]
    (file := tmp_path / "graph.json").write_text(json.dumps({"objective": "Both", "nodes": nodes}))
    bench.run(task=file, check=["true"])
    assert found(bench) == found(bench, search="gutter") == [bench.run_id]
    assert len(found(bench, children=True)) == 3
    assert [entry.id for entry in bench.client.inbox().finished.entries] == [bench.run_id]


def test_a_renamed_file_counts_once_and_is_found_by_either_name(bench):
    bench.run("mv notes.txt moved.txt", check=["true"], deliver="patch")
    (summary,) = bench.client.workflows().entries
    assert (summary.file_count, summary.changed_files) == (1, ("moved.txt",))
    assert found(bench, search="notes.txt moved.txt") == [bench.run_id]


def test_a_bad_filter_names_the_choices():
    with pytest.raises(InvalidInput, match="Give one of working, waiting"):
        Filter.of(state=["done"])
    with pytest.raises(LimitExceeded, match="over 500 characters"):
        Filter(search="a" * 501)
