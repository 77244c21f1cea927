"""Chooses the part of a log message that is worth quoting."""

import re
from itertools import islice, takewhile

from plainserve.failure.causes import Rule
from plainserve.text.redaction import clean
from plainserve_extractor.diagnosis.volatile import without_volatile

_PYDANTIC_HEAD = re.compile(r"\d validation errors? for \S+$")
_NOISE = re.compile(
    # pydantic's tail shows the input with its middle cut out, which can defeat redaction.
    r"^ *(?:Value error|Assertion failed), | ?\[type=\w+, input_value=.*"
    r"| \[repeated \d+x across cluster\].*"  # Ray
    r"| \|$| rank=\d+$"  # the edge of Triton's table, and the shard of TGI that failed first
)
_ADVICE = re.compile(
    r"(?:Please|Try|Consider|Set|Use|Increase|Decrease|Reduce|Raise|Lower|You (?:can|need)) "
)
_NO_ADVICE = re.compile(r"https?://|issue|report|stack ?trace|above for|[Dd]ebug")
_SENTENCE_END = re.compile(r"(?<=[.!?]) (?=[A-Z])")
_NUMBER = re.compile(r" \d")
_WHOLE_LINE = 8 * 1024
# Leaves room, within 500 bytes, for the words that the rule matched.
_LONGEST_LEAD_IN = 350


def quote(lines: list[str], rule: Rule | None = None) -> str:
    """The message's opening and, given a rule, the sentence that it matched."""
    shown = [opening(lines)]
    if rule and not rule.search(shown[0].lower()):
        matching = (line for line in lines[1:] if rule.search(line.lower()))
        shown += [line for line in islice(matching, 1) if _bare(line) not in shown[0]]
    # Redaction comes first, while each secret still has its name in front of it.
    text = without_volatile(clean(" ".join(map(_bare, shown)), _WHOLE_LINE))
    return clean(_around_match(text, rule) if rule else text)


def opening(lines: list[str]) -> str:
    """A message's first line, or what that line introduces."""
    if _PYDANTIC_HEAD.search(lines[0]) and len(lines) > 1:
        names_a_field = len(lines) > 2 and not lines[1].startswith(" ")
        lines = [f"{lines[1]}:", *lines[2:]] if names_a_field else lines[1:]
    if "Caused by:" in lines[1:-1]:  # Rust lists an error's causes, and the innermost last
        causes = takewhile(
            lambda line: line.startswith(" "), lines[lines.index("Caused by:") + 1 :]
        )
        lines = [f"{lines[0]}:", *list(causes)[-1:]]
    return " ".join(map(_bare, lines[:2] if lines[0].endswith(":") else lines[:1]))


def _bare(line: str) -> str:
    return _NOISE.sub("", line).strip()


def _around_match(text: str, rule: Rule) -> str:
    """Of what follows the matched sentence, keeps one that gives a figure and one of advice."""
    match = rule.search(text.lower())
    if match is None:
        return text
    end = _SENTENCE_END.search(text, match.end())
    if end:
        text, later = text[: end.start()], _SENTENCE_END.split(text[end.end() :])
        figure = [later.pop(0)] if _NUMBER.search(later[0]) else []
        advice = [s for s in later if _ADVICE.match(s) and not _NO_ADVICE.search(s)]
        text = " ".join([text, *figure, *advice[:1]])
    if match.start() > _LONGEST_LEAD_IN:
        return f"{text[:120]} ... {text[match.start() - 120 :]}"
    return text
