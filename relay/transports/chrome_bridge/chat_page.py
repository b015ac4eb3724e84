"""Reads the state of a ChatGPT conversation from its page's HTML."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from html.parser import HTMLParser

# Each is (tag, attribute, value), best first. A bare textarea is no composer: its form could put
# the prompt in the URL.
Pattern = tuple[str, str, str]
COMPOSERS = (("", "id", "prompt-textarea"), ("div", "contenteditable", "true"))
SEND_BUTTONS = (
    ("button", "data-testid", "send-button"),
    ("button", "aria-label", "Send prompt"),
    ("button", "data-testid", "composer-send-button"),
)
STOP_BUTTONS = (("", "data-testid", "stop-button"), ("", "data-testid", "composer-stop-button"))
COPY_BUTTONS = (("button", "data-testid", "copy-turn-action-button"),)
LOGIN_BUTTONS = (("", "data-testid", "login-button"),)
ROLE = "data-message-author-role"

REDACTED = "<redacted>"  # the bridge writes this into the HTML unescaped
VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
SILENT = {"button", "script", "style", "svg", "template"}
BLOCKS = {"blockquote", "div", "h1", "h2", "h3", "h4", "h5", "h6", "ol", "p", "table", "ul"}
BREAK = "\0"  # stands between blocks; no page holds one


@dataclass(frozen=True)
class Page:
    """The controls are selectors, or None where the page has none that can be used."""

    composer: str | None = None
    send_button: str | None = None
    stop_button: str | None = None
    wants_login: bool = False
    message_count: int = 0
    answer_count: int = 0
    text: str = ""
    """Of the last message, if that is an answer; likewise `image_urls` and `finished`."""
    image_urls: tuple[str, ...] = ()
    finished: bool = False


def read(html: str) -> Page:
    parser = _Parser()
    parser.feed(html.replace(REDACTED, escape(REDACTED)))
    parser.close()
    nodes = parser.nodes
    messages = [node for node in nodes if node.attributes.get(ROLE) in ("user", "assistant")]
    answers = [node for node in messages if node.attributes[ROLE] == "assistant"]
    answer = answers[-1] if answers and answers[-1] is messages[-1] else None
    stop_button = _selector(nodes, STOP_BUTTONS)
    # Earlier turns keep their copy buttons, so only one that follows the answer counts.
    copyable = answer and _selector(nodes[nodes.index(answer) :], COPY_BUTTONS)
    return Page(
        composer=_selector(nodes, COMPOSERS),
        send_button=_selector([node for node in nodes if node.enabled], SEND_BUTTONS),
        stop_button=stop_button,
        wants_login=bool(_selector(nodes, LOGIN_BUTTONS)),
        message_count=len(messages),
        answer_count=len(answers),
        text=_text(answer) if answer else "",
        image_urls=_image_urls(answer) if answer else (),
        finished=bool(copyable) and not stop_button,
    )


@dataclass(eq=False)
class _Node:
    tag: str
    attributes: dict[str, str]
    children: list["_Node | str"] = field(default_factory=list)

    @property
    def enabled(self) -> bool:
        return "disabled" not in self.attributes and self.attributes.get("aria-disabled") != "true"

    @property
    def classes(self) -> list[str]:
        return self.attributes.get("class", "").split()

    def descendants(self) -> Iterator["_Node"]:
        for child in self.children:
            if isinstance(child, _Node):
                yield child
                yield from child.descendants()


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[_Node] = []
        self._open = [_Node("", {})]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        node = _Node(tag, {name: value or "" for name, value in attrs})
        self.nodes.append(node)
        self._open[-1].children.append(node)
        if tag not in VOID:
            self._open.append(node)

    def handle_endtag(self, tag: str) -> None:
        if any(node.tag == tag for node in self._open):
            while self._open.pop().tag != tag:
                pass

    def handle_data(self, data: str) -> None:
        self._open[-1].children.append(data)


def _selector(nodes: list[_Node], patterns: tuple[Pattern, ...]) -> str | None:
    for tag, name, value in patterns:
        if any(node.attributes.get(name) == value and tag in ("", node.tag) for node in nodes):
            return f"#{value}" if name == "id" else f'{tag}[{name}="{value}"]'
    return None


def _image_urls(answer: _Node) -> tuple[str, ...]:
    sources = (node.attributes.get("src") for node in answer.descendants() if node.tag == "img")
    return tuple(dict.fromkeys(filter(None, sources)))


def _text(answer: _Node) -> str:
    parts = [node for node in answer.descendants() if "markdown" in node.classes] or [answer]
    text = BREAK.join(map(_markdown, parts))
    return re.sub(rf"\n*{BREAK}[\n{BREAK}]*", "\n\n", text).strip()


def _markdown(node: _Node | str) -> str:
    """Paragraphs, lists, tables and code keep their shape; emphasis and links do not."""
    if isinstance(node, str):
        return node
    if node.tag in SILENT:
        return ""
    if node.tag == "pre":
        return BREAK + _fenced(node) + BREAK
    inner = "".join(map(_markdown, node.children))
    match node.tag:
        case "br":
            return "\n"
        case "code":
            return f"`{inner}`"
        case "li":
            return "- " + inner.strip(f"\n{BREAK}") + "\n"
        case "td" | "th":
            return f"| {inner} "
        case "tr":
            return f"{inner}|\n"
        case "ol" | "ul":
            return BREAK + re.sub(r"\n+", "\n", inner) + BREAK
    return BREAK + inner + BREAK if node.tag in BLOCKS else inner


def _fenced(block: _Node) -> str:
    """The site puts a title bar inside `pre`, beside the code."""
    code = next((node for node in block.descendants() if node.tag == "code"), block)
    names = [name for name in code.classes if name.startswith("language-")]
    language = names[0].removeprefix("language-") if names else ""
    return f"```{language}\n" + _verbatim(code).rstrip("\n") + "\n```"


def _verbatim(node: _Node | str) -> str:
    if isinstance(node, str):
        return node
    return "\n" if node.tag == "br" else "".join(map(_verbatim, node.children))
