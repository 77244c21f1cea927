"""The one table of the signals that end a program. Their fixes are in the catalogue of causes."""

import re
from typing import NamedTuple

from plainserve.failure.causes import Rule, Source, first_match, rules_for

# A shell and a container runtime report signal N as this plus N, and Python as minus N.
_EXIT_CODE_BASE = 128
_RULES = rules_for(Source.SIGNAL)


class Signal(NamedTuple):
    """A signal, with its number on Linux and the words that a shell prints for it."""

    number: int
    name: str
    words: str
    sudden: bool = False
    """The program did not see it coming, so an error that it merely logged is not the reason."""

    @property
    def rule(self) -> Rule | None:
        return first_match(_RULES, self.name)


SIGKILL = Signal(9, "SIGKILL", "Killed", sudden=True)
SIGTERM = Signal(15, "SIGTERM", "Terminated", sudden=True)
SIGNALS = (
    Signal(4, "SIGILL", "Illegal instruction", sudden=True),
    Signal(6, "SIGABRT", "Aborted"),
    Signal(7, "SIGBUS", "Bus error", sudden=True),
    Signal(8, "SIGFPE", "Floating point exception"),
    SIGKILL,
    Signal(11, "SIGSEGV", "Segmentation fault"),
    SIGTERM,
)

_BY_EXIT_CODE = {code: s for s in SIGNALS for code in (_EXIT_CODE_BASE + s.number, -s.number)}
# A log that tells of SIGTERM is that of an orderly stop.
_FATAL = [signal for signal in SIGNALS if signal is not SIGTERM]
_BY_SPELLING = {str(code): s for code, s in _BY_EXIT_CODE.items() if s in _FATAL} | {
    spelling.lower(): s for s in _FATAL for spelling in (s.name, s.words, str(s.number))
}
_WORDS = "|".join(signal.words for signal in _FATAL)
# How a shell, a runtime or a parent process reports a death. Each form has one group.
_REPORT = re.compile(
    "|".join(
        (
            rf"^(?:Fatal Python error: |\S{{1,200}}: line \d+: +\d+ )?({_WORDS})"
            r"(?:$| +\(core dumped\)|  )",
            r"^(SIG[A-Z]+): |^\*\*\* (SIG[A-Z]+) received|died with <Signals\.(SIG[A-Z]+)",
            r"[Ee]xit(?:ed with)?(?: exit)? ?(?:code|status) *[:=]? ?(-\d+|1\d\d)\b",
            r"Failed core proc\(s\): \{'\w+': (-\d+)",
            rf"signal: ({_WORDS.lower()})",
            r"(?:[Cc]aught|with|by|on) signal (\d+|SIG[A-Z]+)\b|^Signal \((\d+)\) received",
        )
    )
)


def of_exit_code(code: int | None) -> Signal | None:
    return None if code is None else _BY_EXIT_CODE.get(code)


def is_stop(code: int | None) -> bool:
    """The exit code is that of a container which was stopped, as the kubelet stops one."""
    return of_exit_code(code) in {SIGTERM, SIGKILL}


def reported_in(line: str) -> Signal | None:
    """The signal of which this line of a log says that it ended a process."""
    match = _REPORT.search(line)
    return _BY_SPELLING.get(match[match.lastindex or 0].lower()) if match else None
