"""Makes single values of a foreign status safe to pass on. Their CRDs bound none of them."""

import re
from datetime import UTC, datetime

from plainserve.text import MAX_MESSAGE_BYTES, one_line, printable
from plainserve.text.redaction import clean
from plainserve.text.secret_names import REDACTED, is_secret_name

_LONGEST_NAME = 253
_LONGEST_URL = 512
# A termination message has at most 4,096 bytes.
_WHOLE_MESSAGE = 8 * 1024
_USER_OR_QUERY = re.compile(r"(?<=://)[^/]*@|\?.*")
_INT32 = 2**31 - 1


def name(text: str) -> str:
    """Names are not redacted: `sk-learn-iris-predictor` looks just like an API key."""
    return one_line(printable(text[:_WHOLE_MESSAGE]), _LONGEST_NAME)


def url(text: str) -> str:
    return one_line(_USER_OR_QUERY.sub("", printable(text[:_WHOLE_MESSAGE])), _LONGEST_URL)


def message(text: str) -> str:
    """Keeps the end of a long text, as that is where a traceback has its error."""
    line = clean(text, _WHOLE_MESSAGE).encode()
    if len(line) <= MAX_MESSAGE_BYTES:
        return line.decode()
    return "..." + line[3 - MAX_MESSAGE_BYTES :].decode(errors="ignore")


def annotation(key: str, text: str) -> str:
    return REDACTED if is_secret_name(key) else clean(text, _LONGEST_NAME)


def count(number: int) -> int:
    return min(max(number, 0), _INT32)


def exit_code(number: int | None) -> int | None:
    return number if number is not None and abs(number) <= _INT32 else None


def time(text: str) -> datetime | None:
    try:
        parsed = datetime.fromisoformat(text)
        return parsed.astimezone(UTC) if parsed.tzinfo else None
    except (ValueError, OverflowError):
        return None
