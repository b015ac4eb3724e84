"""Reading an answer from ChatGPT's rendered page."""

import json
import subprocess
import sys
from html import escape

import pytest

from relay.transports.chrome_bridge import chat_page

COPY = '<button data-testid="copy-turn-action-button">Copy</button>'


def message(html):
    body = f'<div class="markdown">{html}</div>'
    return f'<div data-message-author-role="assistant">Thought for 3 s{body}</div>'


def text_of(html):
    return chat_page.read(message(html)).text


def test_code_and_redactions_are_read_as_written():
    html = (
        "<p>Use <code>a &lt; b</code>, <redacted> here.</p>\n<ul>\n<li><p>One</p></li>\n"
        '<li>Two</li></ul><pre><div>json<button>Copy</button></div><code class="language-json">'
        '<span>{"a":</span>\n\n<br>  1}\n</code></pre>'
    )
    assert text_of(html) == (
        'Use `a < b`, <redacted> here.\n\n- One\n- Two\n\n```json\n{"a":\n\n\n  1}\n```'
    )


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        ("<h2>Title</h2><p><strong>Do</strong> <em>it</em></p>", "## Title\n\n**Do** *it*"),
        ("<ol><li>a<ul><li>b</li></ul></li><li>c</li></ol>", "1. a\n   - b\n2. c"),
        ("<table><tr><th>a</th></tr><tr><td>b</td></tr></table>", "| a |\n| --- |\n| b |"),
        ('<a href="https://example.com/">Docs</a>', "[Docs](https://example.com/)"),
        (
            '"<a href="https://example.com/a_b">https://example.com/a_b</a>"',
            '"https://example.com/a_b"',
        ),
        ('<a href="mailto:a@example.com">a@example.com</a>', "a@example.com"),
        ("<pre>  a\n\tb</pre>", "```\n  a\n\tb\n```"),
        ('a<button><svg><title>Icon</title></svg>Edit</button><img src="b.png" alt="b">', "a"),
    ],
)
def test_an_answer_keeps_its_structure_without_what_the_site_adds(html, markdown):
    assert text_of(html) == markdown


@pytest.mark.parametrize("wrapper", ["<p>{}</p>", "<pre><code>{}</code></pre>"])
def test_json_that_quotes_code_is_not_escaped(wrapper):
    answer = {"quote": '# 1. a_b * c[0] | d <T> & "e" \\ `f` ~g~\n- h ```'}
    text = text_of(wrapper.format(escape(json.dumps(answer))))
    assert json.loads(text.strip("`")) == answer


def test_a_deeply_nested_answer_keeps_its_words():
    assert text_of("<blockquote>" * 2000 + "Deep." + "</blockquote>" * 2000) == "Deep."


def test_the_copy_button_of_an_identical_earlier_answer_does_not_finish_this_one():
    twice = message("Yes.") + COPY + message("Yes.")
    assert not chat_page.read(twice).finished
    assert chat_page.read(twice + COPY).finished


def test_the_html_libraries_are_not_imported_until_a_page_is_read():
    script = "import sys, relay.transports.chrome_bridge.transport; print('bs4' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], env={}, text=True) == "False\n"
