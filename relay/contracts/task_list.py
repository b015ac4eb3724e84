"""Reads a list of tasks: a Markdown checklist, or one task a line."""

import json
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from relay.base import limits
from relay.base.errors import InvalidInput
from relay.contracts.values import Value

BULLET = r"(?:[-*+•]|\d{1,9}[.)])"
LIST_ITEM = re.compile(rf"{BULLET}(?:\s+|$)")
CHECKBOX = re.compile(r"\[(\s|[xX])\](?:\s+|$)")
MISTYPED_ITEM = re.compile(
    rf"\s*(?:{BULLET}|[\u2013\u2014])?\s*(?:\[\s*[xX]?\s*\](?![(\[:])|[☐☑☒])"
)
NESTED_ITEM = re.compile(rf"\s+{BULLET}\s+{CHECKBOX.pattern}")
STRUCK_OUT = re.compile(r"~~(?:(?!~~).)+~~[ \t]*$", re.MULTILINE)
COMMENT = re.compile(r"#(?!\d)")  # `#12 is broken` names an issue
NO_LIST = re.compile(r'\s*(?:\{\s*["\\]|\[\s*\{)')
MOST_PROBLEMS = 20


class Skip(StrEnum):
    CHECKED = "checked"
    HEADING = "heading"
    COMMENT = "comment"
    CODE = "code"
    PROSE = "prose"
    REPEATED = "repeated"


class Skipped(Value):
    """Lines that are no task, numbered from 1."""

    line: int
    last_line: int
    reason: Skip


@dataclass(frozen=True)
class Item:
    line: int
    last_line: int
    text: str

    @property
    def identity(self) -> str:
        """The same for two items that differ only in spacing, or in how an accent is encoded."""
        return unicodedata.normalize("NFC", " ".join(self.text.split()))


@dataclass(frozen=True)
class TaskList:
    items: tuple[Item, ...]
    skipped: tuple[Skipped, ...] = ()


@dataclass(frozen=True)
class Problem:
    line: int
    text: str


Part = Item | Skipped | Problem


def parse(data: bytes, source: str) -> TaskList:
    """A text with any checklist item is a checklist, in which only unchecked items are tasks."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise InvalidInput(source, ["is not UTF-8; save it with that encoding"]) from None
    if NO_LIST.match(text):
        raise InvalidInput(source, ["is JSON or rich text; write plain text, one task a line"])
    text = re.sub(r"(?:\r\n?|\n)\ufeff?", "\n", text)  # `cat` leaves a BOM inside
    lines = textwrap.dedent(text).split("\n")
    markdown = MarkdownIt("commonmark", {"maxNesting": 100}).disable(["inline", "reference"])
    blocks = SyntaxTreeNode(markdown.parse("\n".join(lines))).children
    is_checklist = any(_checkbox(item) for item in _list_items(blocks))
    parts = (_checklist if is_checklist else _plain)(blocks, lines)
    return collect(map(_unless_struck_out, parts), source)


def collect(parts: Iterable[Part], source: str) -> TaskList:
    """Keep the first of tasks that repeat, and refuse a list with problems or with no task."""
    items, skipped, problems = dict[str, Item](), list[Skipped](), list[Problem]()
    for part in parts:
        if isinstance(part, Problem):
            problems.append(part)
        elif isinstance(part, Skipped):
            skipped.append(part)
        elif items.setdefault(part.identity, part) is not part:
            skipped.append(Skipped(line=part.line, last_line=part.last_line, reason=Skip.REPEATED))
    refuse(problems, source)
    if len(items) > limits.BATCH_TASK_COUNT:
        most = f"a batch takes {limits.BATCH_TASK_COUNT} at most"
        raise InvalidInput(source, [f"has {len(items):,} tasks, and {most}; split it"])
    if not items and not any(each.reason is Skip.CHECKED for each in skipped):
        raise InvalidInput(source, ["has no task; write one a line, or as `- [ ] the task`"])
    return TaskList(tuple(items.values()), tuple(sorted(skipped, key=lambda each: each.line)))


def refuse(problems: Sequence[Problem], source: str) -> None:
    """Raise InvalidInput if there are any."""
    listed = sorted(problems, key=lambda problem: problem.line)
    named = [f"line {problem.line}: {problem.text}" for problem in listed[:MOST_PROBLEMS]]
    if rest := len(listed[MOST_PROBLEMS:]):
        named.append(f"and {rest:,} more")
    if named:
        raise InvalidInput(source, named)


def _unless_struck_out(part: Part) -> Part:
    if isinstance(part, Item) and STRUCK_OUT.match(part.text):
        return Skipped(line=part.line, last_line=part.last_line, reason=Skip.CHECKED)
    return part


def _checklist(blocks: Iterable[SyntaxTreeNode], lines: Sequence[str]) -> Iterator[Part]:
    for block in blocks:
        first, end = _span(block, lines)
        if box := _checkbox(block):
            yield _task(block, lines) if box.isspace() else _skipped(first, end, Skip.CHECKED)
            # Markdown adds a line that is not indented to the item above it.
            yield from _mistyped(lines, (n for n in range(first + 1, end) if lines[n][:1].strip()))
        elif block.type in ("bullet_list", "ordered_list", "list_item"):
            yield from _checklist(block.children, lines)  # a plain item may head a group of tasks
        elif block.type != "hr":
            yield _skipped(first, end, reason := _markup(block) or Skip.PROSE)
            if reason in (Skip.PROSE, Skip.HEADING):
                yield from _mistyped(lines, range(first, end))


def _task(item: SyntaxTreeNode, lines: Sequence[str]) -> Item | Problem:
    first, end = _span(item, lines)
    start = _span(item.children[0], lines)[0]
    head = lines[start].partition("]")[2]
    if text := _joined([head, *lines[start + 1 : end]]):
        return Item(first + 1, end, text)
    return Problem(first + 1, "the item is empty; write its task, or remove it")


def _plain(blocks: Iterable[SyntaxTreeNode], lines: Sequence[str]) -> Iterator[Part]:
    """Each line that is not indented begins a task, which the indented lines after it go on."""
    taken: set[int] = set()
    for block in blocks:
        first, end = _span(block, lines)
        if (reason := _markup(block)) and not lines[first][0].isspace():
            taken.update(range(first, end))
            yield _skipped(first, end, reason)
    tasks: list[range] = []
    is_open = False
    for index, line in enumerate(lines):
        if index in taken:
            is_open = False
        elif line[:1].isspace() and line.strip() and is_open:
            tasks[-1] = range(tasks[-1].start, index + 1)
        elif not any(map(str.isalnum, line)):  # blank, or a rule
            continue
        elif COMMENT.match(line.lstrip()):
            is_open = False
            yield _skipped(index, index + 1, Skip.COMMENT)
        elif line[0].isspace():
            yield Problem(index + 1, "is indented, but no task is above it; remove the indent")
        else:
            is_open = True
            tasks.append(range(index, index + 1))
    nested = (n for task in tasks for n in task if NESTED_ITEM.match(lines[n]))
    yield from _mistyped(lines, (*(task.start for task in tasks), *nested))
    yield from _without_bullets(tasks, lines)


def _without_bullets(tasks: Sequence[range], lines: Sequence[str]) -> Iterator[Item | Problem]:
    """Among list items, a plain line could be a task or prose. A wrong guess would cost money."""
    bullets = [LIST_ITEM.match(lines[task.start]) for task in tasks]
    has_list = any(bullets)
    for task, bullet in zip(tasks, bullets, strict=True):
        head, *rest = lines[task.start : task.stop]
        if has_list and not bullet:
            advice = "give every task a bullet or none, or mark the tasks with `- [ ]`"
            yield Problem(task.start + 1, f"could be a task or prose; {advice}")
        else:
            text = _joined([head[bullet.end() if bullet else 0 :], *rest])
            yield Item(task.start + 1, task.stop, text)


def _mistyped(lines: Sequence[str], indexes: Iterable[int]) -> Iterator[Problem]:
    advice = "looks like a checklist item, but Markdown reads none here; write `- [ ] the task`"
    return (Problem(index + 1, advice) for index in indexes if MISTYPED_ITEM.match(lines[index]))


def _markup(block: SyntaxTreeNode) -> Skip | None:
    if block.type in ("fence", "code_block"):
        return Skip.CODE
    if block.type == "html_block" and block.content.lstrip().startswith("<!--"):
        return Skip.COMMENT
    # A rule under several lines makes a heading of them all, which in a list of lines nobody means.
    is_heading = block.type == "heading" and "\n" not in block.children[0].content
    return Skip.HEADING if is_heading else None


def _list_items(blocks: Iterable[SyntaxTreeNode]) -> Iterator[SyntaxTreeNode]:
    lists = (block for block in blocks if block.type.endswith("_list"))
    return (node for block in lists for node in block.walk())


def _checkbox(node: SyntaxTreeNode) -> str | None:
    """The character in the box that a list item begins with, if it does."""
    if node.type != "list_item" or not node.children or not node.children[0].children:
        return None
    text = node.children[0].children[0]
    found = CHECKBOX.match(text.content) if text.type == "inline" else None
    return found[1] if found else None


def _span(block: SyntaxTreeNode, lines: Sequence[str]) -> tuple[int, int]:
    """Its lines as a range of indexes, without blank ones at the end."""
    assert block.map
    first, end = block.map
    while end > first + 1 and not lines[end - 1].strip():
        end -= 1
    return first, end


def _skipped(first: int, end: int, reason: Skip) -> Skipped:
    return Skipped(line=first + 1, last_line=end, reason=reason)


def _joined(lines: Sequence[str]) -> str:
    rest = textwrap.dedent("\n".join(line.rstrip() for line in lines[1:]))
    return f"{lines[0].strip()}\n{rest}".strip()
