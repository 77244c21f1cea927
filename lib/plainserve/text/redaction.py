"""Takes secrets out of text for status and Events, which more people can read than logs.

A secret is recognised here by its shape or its place in a URL, in secret_names.py by the name that
it is assigned to, and in secret_context.py by the words around it. Every pattern in this package
either consumes what it scans or has a bounded repeat, which keeps the time linear.
"""

import re
from itertools import pairwise

from plainserve.text import printable
from plainserve.text.secret_context import redact_arguments, redact_pairs, redact_prose
from plainserve.text.secret_names import REDACTED, could_be_secret, is_secret_name, redact_named

# How far past the limit to read, since escapes and secrets shrink when they are removed.
_READ_AHEAD = 32 * 1024
_LONGEST_SPLIT_WORD = 2048
_ELLIPSIS = "..."

_PEM_BLOCK = re.compile(r"-----BEGIN [A-Z0-9 ]{1,40}-----.*?(?:-----END [A-Z0-9 ]{1,40}-----|$)")
_TOKEN = re.compile(
    r"(?:hf_|api_org_)[A-Za-z0-9]{16,}|hf_(?:oauth|jwt)_[\w.-]{16,}"  # Hugging Face
    r"|(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16,}|LTAI[A-Za-z0-9]{12,}"  # AWS, Alibaba Cloud
    r"|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}"
    r"|AIza[\w-]{30,}|ya29\.[\w.-]{20,}"  # Google
    r"|nvapi-[\w-]{20,}|dckr_pat_[\w-]{20,}|xox[abeprs]-[\w-]{10,}"  # NVIDIA, Docker, Slack
    r"|eyJ[\w-]{8,}(?:\.[\w-]*+){0,4}"  # JWT, or any other base64 of a JSON object
    # These two prefixes also end ordinary words, as in "disk-" and "llms-".
    r"|(?:(?<![A-Za-z0-9-])|(?<=\\[nt])|(?<=%20))"
    r"(?:sk[-_][\w-]{16,}|ms-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})",
    re.ASCII,
)
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/]{40,}={0,2}")
_AUTH_SCHEME = re.compile(r"\b(Bearer|Basic)( |%20)([\w.~+/=-]++)", re.IGNORECASE)
_ORDINARY_WORD = re.compile(r"[A-Za-z][a-z]{0,13}[.=]?")
# A password with an unescaped "/" or "@" is the usual reason for such a URL to be in an error.
_URL_USER = re.compile(r"(?<=://)(?:[^\s/:@]{0,256}:(?!\d{1,5}/)[^\s\"]{0,512}|[^\s/\"]{1,512})@")
# A DSN, or a URL that has lost its scheme. An image's digest and a time of day are neither.
_BARE_USER = re.compile(
    r"(?<![\w.%+/-])(?P<user>[\w.%+-]{0,128}+):(?!//)(?P<password>[^\s\"']{1,256})"
    r"@(?!sha(?:256|512):)(?=[\w\[(/])"
)
_URL = re.compile(r"(?P<origin>://[^\s/\"'<>]{1,300}+)(?P<path>/[^\s\"'<>?#]*[^\s\"'<>?#:,.)])")
# Whoever knows one of these addresses may post to it.
_HOOK = re.compile(
    r"(?:hooks\.slack\.com|hooks\.zapier\.com|hc-ping\.com|/(?:web)?hooks?(?:b2)?)/"
    r"(?P<secret>[^\s\"'<>?#]*[^\s\"'<>?#:,.)\]])",
    re.IGNORECASE,
)
_RANDOM_RUN = re.compile(r"[A-Za-z0-9]{20,}")
_QUERY = re.compile(r"\?[^\s\"'<>]*[^\s\"'<>:,.)]")
_QUERY_NAME = re.compile(r"[?&;]([\w.-]++)=")


def clean(text: str, limit: int = 500) -> str:
    """One line of at most `limit` UTF-8 bytes, without secrets or control characters."""
    budget = max(limit, 0) + _READ_AHEAD
    line = " ".join(printable(text[:budget]).split())
    if len(text) > budget:
        # Half a secret may no longer look like one.
        line = line[: max(line.rfind(" "), len(line) - _LONGEST_SPLIT_WORD, 0)]
    return _cut(_redact(line), limit)


def _redact(line: str) -> str:
    line = _PEM_BLOCK.sub(REDACTED, line)
    line = _URL_USER.sub(f"{REDACTED}@", line)
    line = _BARE_USER.sub(_without_password, line) if "@" in line else line
    line = _URL.sub(_without_path_secrets, _HOOK.sub(_without_hook, line))
    line = redact_arguments(line)
    line = _QUERY.sub(_unless_unsigned, line)
    line = redact_pairs(redact_named(line))
    line = _AUTH_SCHEME.sub(_unless_prose, line)
    line = _TOKEN.sub(REDACTED, line)
    return redact_prose(_BASE64_RUN.sub(_unless_readable, line))


def _without_password(found: re.Match[str]) -> str:
    return found[0] if REDACTED in found[0] else f"{found['user']}:{REDACTED}@"


def _without_hook(found: re.Match[str]) -> str:
    is_url = (
        "." in found.string[max(found.start() - 300, 0) : found.start("secret")].rpartition(" ")[2]
    )
    if not is_url or found["secret"].startswith(REDACTED[:-1]):
        return found[0]
    return found[0].removesuffix(found["secret"]) + REDACTED


def _without_path_secrets(url: re.Match[str]) -> str:
    """A part of the path goes if it looks random, or if the part before it names a secret."""
    if not url.string.endswith(("http", "https", "ws", "wss"), 0, url.start()):
        return url[0]
    parts = url["path"].split("/")
    shown = [
        REDACTED
        if _looks_random(part) or (_names_secret(before) and could_be_secret(part))
        else part
        for before, part in pairwise(["", *parts])
    ]
    return url["origin"] + "/".join(shown)


def _names_secret(part: str) -> bool:
    # Kubernetes' own paths have a Secret's name after "secrets".
    return part.lower() in {"key", "keys", "tokens"} or (is_secret_name(part) and part != "auth")


def _looks_random(part: str) -> bool:
    """Unlike a model's name, which has short words, and a digest, which has one case."""
    return any(
        min(sum(map(str.isupper, run)), sum(map(str.islower, run))) * 5 >= len(run)
        for run in _RANDOM_RUN.findall(part)
    )


def _unless_unsigned(query: re.Match[str]) -> str:
    # The whole query goes: its dates would make the same failure read differently each time.
    names = _QUERY_NAME.findall(query[0])
    signed = any(name.lower() in {"key", "policy"} or is_secret_name(name) for name in names)
    return f"?{REDACTED}" if signed else query[0]


def _unless_prose(header: re.Match[str]) -> str:
    scheme, space, value = header.groups()
    return header[0] if _ORDINARY_WORD.fullmatch(value) else f"{scheme}{space}{REDACTED}"


def _unless_readable(match: re.Match[str]) -> str:
    # Random base64 is about 40% each case. Paths, class names and hex digests are not.
    run = match[0]
    rarer_case = min(sum(map(str.isupper, run)), sum(map(str.islower, run)))
    return REDACTED if rarer_case * 4 >= len(run) else run


def _cut(line: str, limit: int) -> str:
    encoded = line.encode()
    if len(encoded) <= limit:
        return line
    mark = _ELLIPSIS if limit > len(_ELLIPSIS) else ""
    return encoded[: max(limit - len(mark), 0)].decode(errors="ignore").rstrip() + mark
