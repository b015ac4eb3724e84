"""Lists of tasks, as people write and save them."""

import pytest

from relay.base import limits
from relay.base.errors import InvalidInput
from relay.contracts import task_list

CHECKLIST = """\
# Tonight

Some words
about the list.

- [ ] Fix the café's rounding.
  It is off by a cent:
  - [ ] in `total()`
  - [x] in `tax()`

  ```
  - [ ] quoted in the item
  ```
- [x] Done already.
  - [ ] A part of it.
- Backend
  * [ ] Add an index.

<!--
- [ ] Not tonight.
-->
```
- [ ] An example.
```
> - [ ] A quotation.

1. [ ] Add  an index.
2. [ ] Write the [manual](docs/).
"""
FIRST = """\
Fix the café's rounding.
It is off by a cent:
- [ ] in `total()`
- [x] in `tax()`

```
- [ ] quoted in the item
```"""


def parse(text, encoding="utf-8"):
    return task_list.parse(text.encode(encoding), "tasks.md")


def tasks(text):
    return {item.line: item.text for item in parse(text).items}


def skipped(text):
    return [(each.line, each.last_line, each.reason) for each in parse(text).skipped]


def test_only_unchecked_items_are_tasks_and_each_has_what_is_indented_under_it():
    assert tasks(CHECKLIST) == {6: FIRST, 17: "Add an index.", 28: "Write the [manual](docs/)."}
    assert skipped(CHECKLIST) == [
        *((1, 1, "heading"), (3, 4, "prose"), (14, 15, "checked"), (16, 16, "prose")),
        *((19, 21, "comment"), (22, 24, "code"), (25, 25, "prose"), (27, 27, "repeated")),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "  \n"])
def test_the_encoding_and_the_line_endings_change_nothing(encoding, ending):
    assert parse(CHECKLIST.replace("\n", ending), encoding) == parse(CHECKLIST)


def test_without_a_checklist_each_line_is_a_task():
    text = (
        "# Tonight\nOne.\n\n#12 is broken\n\tSee:\n\n\t}\n#Two.\n```\nx\n```\nA\nB\n---\n<b> leaks"
    )
    assert tasks(text) == {
        2: "One.",
        4: "#12 is broken\nSee:\n\n}",
        12: "A",
        13: "B",
        15: "<b> leaks",
    }
    assert skipped(text) == [(1, 1, "heading"), (8, 8, "comment"), (9, 11, "code")]


@pytest.mark.parametrize(
    "text",
    [
        "- One.\n- Two.",
        "1. One.\n2) Two.\n",
        "• One.\n• Two.",
        "    - [ ] One.\n    - [ ] Two.\n",
        "-\t[\xa0]\xa0One.\n+ [ ] Two.\n---\n",
    ],
)
def test_a_bullet_is_no_part_of_its_task(text):
    assert list(tasks(text).values()) == ["One.", "Two."]


def test_files_that_were_joined_are_read_whole_although_each_has_a_bom():
    assert tasks("\ufeff- [ ] One.\r\n\ufeff- [ ] Two.\r\n") == {1: "One.", 2: "Two."}


@pytest.mark.parametrize("bullet", ["", "- ", "- [ ] "])
def test_a_task_that_is_struck_out_counts_as_checked(bullet):
    text = f"{bullet}~~One.~~\n  Its details.\n{bullet}~~Two~~ or ~~three~~\n"
    assert (tasks(text), skipped(text)) == ({3: "~~Two~~ or ~~three~~"}, [(1, 2, "checked")])


def test_a_list_with_every_item_checked_has_no_task_and_is_no_error():
    assert tasks("- [x] One.\n- [X] Two.") == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no task"),
        ("# Only a heading\n", "has no task"),
        ("- [ ] One.\n- [ ]\n", "line 2: the item is empty"),
        ("- [ ] One.\n- [] Two.\n", "line 2: looks like a checklist item"),
        ("- [ ] One.\n-[ ] Two.\n", "line 2: looks like a checklist item"),
        ("- [ ] One.\n\n<details>\n- [ ] Two.\n", "line 4: looks like a checklist item"),
        ("[ ] One.\n[x] Two.\n", "line 2: looks like a checklist item"),
        ("Tonight:\n    - [ ] One.\n    - [ ] Two.\n", "line 3: looks like a checklist item"),
        ("For tonight:\n- One.\n", "line 1: could be a task or prose"),
        ("One.\n# Two.\n  Its details.\n", "line 3: is indented"),
        ('{\n  "id": "a"\n}\n', "is JSON or rich text"),
        ("\n".join(map(str, range(limits.BATCH_TASK_COUNT + 1))), "has 501 tasks"),
    ],
    ids=lambda value: value[:20],
)
def test_what_could_be_misread_is_refused_by_its_line(text, message):
    with pytest.raises(InvalidInput, match=message):
        parse(text)


def test_a_legacy_encoding_is_named():
    with pytest.raises(InvalidInput, match="is not UTF-8"):
        parse(CHECKLIST, "cp1252")
