"""Reads the state of a ChatGPT conversation from its page's HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bs4 import Tag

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
CONTROLS = ["button", "svg", "template"]  # in an answer, but no part of its text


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
    from bs4 import BeautifulSoup  # slow to import, and few commands read a page

    nodes = BeautifulSoup(html.replace(REDACTED, escape(REDACTED)), "html.parser").find_all(True)
    messages = [node for node in nodes if node.get(ROLE) in ("user", "assistant")]
    answers = [node for node in messages if node[ROLE] == "assistant"]
    answer = answers[-1] if answers and answers[-1] is messages[-1] else None
    stop_button = _selector(nodes, STOP_BUTTONS)
    # Earlier turns keep their copy buttons, so only one that follows the answer counts.
    copyable = answer and _selector(answer.find_all_next(True), COPY_BUTTONS)
    return Page(
        composer=_selector(nodes, COMPOSERS),
        send_button=_selector([node for node in nodes if _enabled(node)], SEND_BUTTONS),
        stop_button=stop_button,
        wants_login=bool(_selector(nodes, LOGIN_BUTTONS)),
        message_count=len(messages),
        answer_count=len(answers),
        image_urls=_image_urls(answer) if answer else (),
        text=_text(answer) if answer else "",  # after the images, since it edits the tree
        finished=bool(copyable) and not stop_button,
    )


def _enabled(node: "Tag") -> bool:
    return not node.has_attr("disabled") and node.get("aria-disabled") != "true"


def _selector(nodes: Sequence["Tag"], patterns: tuple[Pattern, ...]) -> str | None:
    for tag, name, value in patterns:
        if any(node.get(name) == value and tag in ("", node.name) for node in nodes):
            return f"#{value}" if name == "id" else f'{tag}[{name}="{value}"]'
    return None


def _image_urls(answer: "Tag") -> tuple[str, ...]:
    sources = (image.get("src") for image in answer.find_all("img"))
    return tuple(dict.fromkeys(str(source) for source in sources if source))


def _text(answer: "Tag") -> str:
    """The answer as Markdown. Nothing is escaped, since it may be JSON that quotes code."""
    from markdownify import ATX, MarkdownConverter

    converter = MarkdownConverter(
        bullets="-",
        code_language_callback=lambda block: block.get("data-language"),
        escape_asterisks=False,
        escape_underscores=False,
        heading_style=ATX,
        strip=["img"],
    )
    _remove_site_markup(answer)
    parts = answer.find_all(class_="markdown") or [answer]
    try:
        texts = [converter.convert_soup(part) for part in parts]
    except RecursionError:  # hundreds of nested tags: keep the words, without their formatting
        texts = [part.get_text() for part in parts]
    return "\n\n".join(text.strip() for text in texts).strip()


def _remove_site_markup(answer: "Tag") -> None:
    """Remove what the site adds: buttons, a code block's title bar, and links on bare URLs."""
    for control in answer.find_all(CONTROLS):
        control.extract()
    for block in answer.find_all("pre"):
        code = block.find("code") or block
        for name in code.get_attribute_list("class"):
            if name.startswith("language-"):
                block["data-language"] = name.removeprefix("language-")
        for line_break in code.find_all("br"):
            line_break.replace_with("\n")
        block.string = code.get_text()
    for link in answer.find_all("a"):
        if str(link.get("href")).endswith(link.get_text()):
            link.unwrap()
