"""What a line of free text means, in English or Chinese. Anything doubtful is UNKNOWN.

A grant is never inferred: every word of it must be one of those listed here.
"""

import re
import unicodedata
from enum import StrEnum


class Meaning(StrEnum):
    GRANT = "approval.granted"
    DENY = "approval.denied"
    CI_FAILED = "github.ci_failed"
    PR_UPDATED = "github.pr_updated"
    RESUME = "task.resumed"
    IGNORE = "ignore"
    UNKNOWN = "unknown"


def _any(english: str, chinese: str) -> re.Pattern[str]:
    """Match any of these phrases. Only English gets word boundaries, as Chinese has no spaces."""
    return re.compile(rf"(?<![a-z'])(?:{english})(?![a-z'])|{chinese}")


ALLOW = r"(?:approved?|grant(?:ed)?|allow(?:ed)?|authori[sz]ed?|go ahead|proceed)"
IT = r"(?: (?:it|this|that|the request))?"
YES = _any(
    rf"(?:i )?{ALLOW}{IT}|yes|yep|lgtm|permission granted", "我?(?:批准|同意|允许|授权)|可以|是的"
)
NO = _any(
    rf"(?:i )?(?:do not|don't|cannot|can't|won't|not|never) {ALLOW}{IT}"
    rf"|(?:i )?(?:deny|denied|reject(?:ed)?|refused?|declined?){IT}|permission denied|no|nope",
    "我?(?:不(?:予|要|能)?(?:批准|同意|允许|授权)|拒绝|驳回)|不可以|不行",
)
GO_ON = _any(
    rf"(?:resume|continue|carry on|go on|keep going|try again){IT}", "(?:继续|恢复)(?:任务|执行)?"
)
COURTESY = _any("please|thanks|thank you|ok|okay|sure|noted|got it|fyi", "请|吧|谢谢|好的|收到")
NEVER_MIND = _any("ignore(?: this)?", "忽略")
PLEA = _any("please (?:approve|grant|allow|authori[sz]e)", "请(?:批准|同意|允许|授权)")
DOUBT = re.compile(
    r"\?|"
    + _any(
        "if|unless|until|but|maybe|perhaps|wait|yet|later|when|once|problem|objections?",
        "如果|除非|但|可能|也许|等|暂|先|吗|是否",
    ).pattern
)
NEGATION = _any("no|not|never|nothing|[a-z]+n't|cannot", "不|没|未|别")
NEWS = {
    Meaning.CI_FAILED: (
        _any("ci|builds?|pipelines?|tests?|checks?", "构建|流水线|测试"),
        _any("fail(?:s|ed|ing|ure)?|broken?|red", "失败|挂了"),
    ),
    Meaning.PR_UPDATED: (
        _any("pr|pull request", "合并请求|拉取请求"),
        _any("updated|pushed|new commits?", "更新|新提交"),
    ),
}
PAUSES = " ,.!;:。、"


def meaning(text: str) -> Meaning:
    text = " ".join(unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'").split())
    if DOUBT.search(text):
        return Meaning.UNKNOWN
    if _opens_with_no(text):
        return Meaning.DENY
    if NEGATION.search(text) or PLEA.search(text):
        return Meaning.UNKNOWN
    if _only(text, YES):
        return Meaning.GRANT
    if _only(text, GO_ON):
        return Meaning.RESUME
    if _only(text, COURTESY) or _only(text, NEVER_MIND):
        return Meaning.IGNORE
    news = [kind for kind, words in NEWS.items() if all(each.search(text) for each in words)]
    return news[0] if len(news) == 1 and not YES.search(text) else Meaning.UNKNOWN


def _only(text: str, phrases: re.Pattern[str]) -> bool:
    """Whether `text` has one of `phrases`, and otherwise only polite words and punctuation."""
    rest, count = phrases.subn(" ", text)
    return count > 0 and not COURTESY.sub(" ", rest).strip(PAUSES)


def _opens_with_no(text: str) -> bool:
    """Whether `text` starts with a refusal, and the rest neither approves nor says to go on."""
    first, *rest = re.split(f"[{PAUSES[1:]}]", text, maxsplit=1)
    reason = "".join(rest)
    takes_back = YES.search(NO.sub(" ", reason)) or GO_ON.search(reason)
    return bool(NO.fullmatch(COURTESY.sub("", first).strip())) and not takes_back


ACCEPT = {"accept", "accepted", "approve", "approved", "yes", "y", "ok", "lgtm"}
REJECT = {"reject", "rejected", "no", "n", "stop", "fail"}


PLAIN_VERDICTS = {"accept", "accepted", "reject", "rejected"}
"""The replies that are about the work, whatever the question was."""
