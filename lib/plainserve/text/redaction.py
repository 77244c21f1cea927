"""Takes secrets out of text for status and Events, which more people can read than logs."""

import re
from itertools import pairwise

from plainserve.text import printable
from plainserve.text.secret_names import (
    REDACTED,
    could_be_secret,
    hints_at_secret,
    is_secret_name,
    is_vocabulary_token,
    redact_named,
)

# MERGED: Redacts a password on a command line or in an argument list, where no flag names it. `-p`
# is a port or a path to most programs, so it counts only after one that is known to differ.


# Between two arguments: a space, or the quotes and the comma of a list.
_GAP = r"(?:\\?[\"'], ?\\?[\"']| )"
_ARGUMENT = r"(?P<value>\"[^\"]++\"|'[^']++'|(?<=[\"'])[^\"']*[^\"'\\]|(?!-)\S*[^\s\"',)\]\\])"


def _after(program: str, flag: str) -> re.Pattern[str]:
    others = r"(?:(?! && | \| |; ).){0,300}?"
    return re.compile(rf"\b(?:{program})\b{others}(?<![\w-]){flag}{_ARGUMENT}")


_FORMS = (
    _after("login|sshpass|mongo|mongosh", rf"-p(?:{_GAP}|=|(?=\w|[\"']\w))"),
    _after("mysql|mysqldump|mariadb", r"-p(?=[^\s\"'])"),
    _after("redis-cli|valkey-cli", f"-a{_GAP}"),
    _after("ossutil|ossutil64|obsutil", f"-k(?:{_GAP}|=)"),
    # These take it with no flag at all.
    re.compile(
        rf"\b(?:wandb|huggingface-cli|hf{_GAP}auth){_GAP}login{_GAP}(?=\S{{0,64}}\d){_ARGUMENT}"
    ),
    re.compile(rf"\bmc{_GAP}alias{_GAP}set(?:{_GAP}[^\s\"']{{1,256}}+){{3}}{_GAP}{_ARGUMENT}"),
    re.compile(
        rf"\bhtpasswd{_GAP}-\w{{0,4}}b\w{{0,4}}(?:{_GAP}[^\s\"']{{1,256}}+){{2}}{_GAP}{_ARGUMENT}"
    ),
    re.compile(
        r"\b(?:echo|printf) (?:-n )?(?P<value>\S++)(?= ?\|.{0,200}--(?:password|token)-stdin)"
    ),
    # A user and a password, but not the user and the group of `docker run`.
    re.compile(
        rf"(?<![\w-])(?:-u|--user|--proxy-user)(?:{_GAP}|=)[\"']?[^\s:]{{1,128}}+:(?!\d+\b)"
        r"(?P<value>\S*[^\s\"',)\]\\])"
    ),
)


def redact_arguments(line: str) -> str:
    for form in _FORMS:
        line = form.sub(_without_value, line)
    return line


def _without_value(found: re.Match[str]) -> str:
    value = found["value"]
    # Text is cleaned more than once, and most values end before a closing bracket.
    return found[0] if f"{value}]" == REDACTED else found[0].removesuffix(value) + REDACTED


# MERGED: Redacts a value that stands beside its name: in a tuple, in a record or in markup.


_NAME = r"(?P<name>[\w.-]{1,80}+)"
_QUOTE = r"(?:\\?[\"']|&quot;|&#39;)"
_QUOTED = rf"[bu]?(?P<quote>{_QUOTE})(?P<value>(?:(?!(?P=quote))(?:\\.|.))*+)"
_OPEN, _CLOSE = r"(?:<|&lt;|\\u003[cC])", r"(?:>|&gt;|\\u003[eE])"
_TAG = rf"{_OPEN}(?:\w{{1,20}}:)?{_NAME}(?: [^<>&]{{0,200}}+)?{_CLOSE}"
_TEXT = rf"(?:<!\[CDATA\[)?+(?P<value>(?:(?!{_OPEN}|\]\]>).)++)"

# Each finds a name, and looks ahead for its value.
_TUPLE = re.compile(
    rf"(?P<opens>[(\[] ?)?[bu]?{_QUOTE}{_NAME}(?={_QUOTE}, ?{_QUOTED}(?!{_QUOTE}:))"
)
_TUPLE_END = re.compile(rf"{_QUOTE} ?[)\]]")
_OTHER_FORMS = tuple(
    re.compile(pattern)
    for pattern in (
        # name='HF_TOKEN', value='x'; Go's {Name:HF_TOKEN,Value:x}; YAML; XML's attributes
        rf"(?i:name|key|type){_QUOTE}? ?[:=] ?{_QUOTE}?{_NAME}(?={_QUOTE}?,? ?{_QUOTE}?"
        rf"(?i:value|content){_QUOTE}? ?[:=] ?(?P<quote>{_QUOTE})?"
        r"(?P<value>(?(quote)(?:(?!(?P=quote)).)++|[^\s,}]++)))",
        # <Password>x</Password>. Without its end, a tag may be a placeholder in a usage text,
        rf"{_TAG}(?={_TEXT}(?:\]\]>)?{_OPEN}/)",
        # unless the line was cut off there.
        rf"{_TAG}(?=(?P<value>[^\s<>&\\]{{6,2048}}+)$)",
        # <password value="x"/>
        rf"{_OPEN}{_NAME}(?= (?i:value)={_QUOTED})",
        # <Name>HF_TOKEN</Name><Value>x</Value>
        rf"{_CLOSE}{_NAME}(?={_OPEN}/(?i:name|key){_CLOSE} ?"
        rf"{_OPEN}(?i:value|string){_CLOSE}{_TEXT})",
        # JSON inside HTML
        rf"&quot;{_NAME}(?=&quot;: ?{_QUOTED})",
        # HTTPBasicAuth('me', 'x')
        rf"(?P<name>Auth)(?=\([bu]?{_QUOTE}[^\"']{{0,128}}+[\"'], ?{_QUOTED})",
    )
)


def redact_pairs(line: str) -> str:
    for form in (_TUPLE, *_OTHER_FORMS):
        line = _redact_form(form, line)
    return line


def _redact_form(form: re.Pattern[str], line: str) -> str:
    pieces, copied = [], 0
    for found in form.finditer(line):
        if found.start("value") >= copied and found["value"] and _is_secret_pair(found):
            pieces += [line[copied : found.start("value")], REDACTED]
            copied = found.end("value")
    return "".join(pieces) + line[copied:]


def _is_secret_pair(found: re.Match[str]) -> bool:
    name, value = found["name"], found["value"]
    if is_secret_name(name) and (found.re is not _TUPLE or _is_pair(found)):
        return True
    return (is_secret_name(name) or hints_at_secret(name)) and could_be_secret(value)


def _is_pair(found: re.Match[str]) -> bool:
    """Rather than a list of names, such as ('token', 'revision', 'cache_dir')."""
    closes = _TUPLE_END.match(found.string, found.end("value"))
    both_names = found["value"].isupper() and is_secret_name(found["value"])
    return bool(found["opens"] and closes) and not both_names


# MERGED: Redacts a secret in a sentence: "Invalid token x", "access key x is not valid". Most words
# after "token" or "key" are no secrets, so only one that could be a secret goes.


_VALUE = r"[^\s\"'`()\[\]{},;]{0,511}[^\s\"'`()\[\]{},;.:!?\\]"
_LINKS = (
    "as|be|expired|given|got|id|incorrect|invalid|is|of|provided|received|rejected|revoked|set"
    "|string|supplied|to|used|value|was|you"
)
_OWNER = r"(?: for(?: \S{1,100}?){1,3}?(?=: | is ))"
# The value is only looked at, because the next secret's name may stand in its place.
_AFTER_NOUN = re.compile(
    r"(?<![\w./-])(?P<noun>[\w-]{3,80}+)"
    rf"(?=[\"'`*]{{0,2}}(?P<links>{_OWNER}?(?::? (?i:{_LINKS})\b){{0,4}})"
    rf"(?P<mark>[:,]| ?[-=]>| [-|])? [(\[]?b??\\?[\"'`]?(?P<value>{_VALUE}))"
)
_BEFORE_NOUN = re.compile(
    rf"(?<![^\s\"'`])(?P<value>{_VALUE})[\"'`]? is (?:not an? |an? (?:invalid|expired) )"
    r"(?:valid )?(?P<noun>(?:\w{1,20} ){0,2}?(?i:token|key|password|secret|credential))\b"
)
_PREVIOUS_WORD = re.compile(r"(\w*) ?$")
# Alone, these are mostly followed by the name of a Secret, or of an entry in a map.
_AMBIGUOUS = frozenset({"key", "secret"})
_OBJECT_NAME = re.compile(r"[a-z0-9]+(?:[-./_][a-z0-9]+)+|[a-z]+\d{0,4}|[A-Z0-9]+(?:_[A-Z0-9]+)+")
# These are verbs, or nouns of programming, more often than they are secrets.
_NO_NOUNS = frozenset({"auth", "pass", "secrets", "sig"})


def redact_prose(line: str) -> str:
    pieces, copied = [], 0
    for found in _AFTER_NOUN.finditer(line):
        if found.start("value") >= copied and _is_secret(found):
            pieces += [line[copied : found.start("value")], REDACTED]
            copied = found.end("value")
    line = "".join(pieces) + line[copied:]
    return _BEFORE_NOUN.sub(_unless_word, line) if " is " in line else line


def _is_secret(found: re.Match[str]) -> bool:
    noun, value = found["noun"], found["value"]
    if noun.lower() in _NO_NOUNS or not could_be_secret(value):
        return False
    if found["mark"] == "," and not noun.isupper():
        return False  # it ends a clause, and opens no pair
    previous = _PREVIOUS_WORD.search(found.string, max(found.start() - 20, 0), found.start())
    before = previous[1] if previous else ""
    if noun.lower() in _AMBIGUOUS:
        qualified = is_secret_name(f"{before} key") and before.lower() != noun.lower()
        stated = noun.lower() == "secret" and found["links"].endswith(" is")
        return qualified or stated or not (_OBJECT_NAME.fullmatch(value) or "." in value)
    if is_vocabulary_token(before, noun):
        return False
    return is_secret_name(noun) or (noun.isupper() and hints_at_secret(noun))


def _unless_word(found: re.Match[str]) -> str:
    value, noun = found["value"], found["noun"]
    secret = is_secret_name(noun) and could_be_secret(value)
    return REDACTED + found[0].removeprefix(value) if secret else found[0]


# MERGED: Makes untrusted text fit for status and Events, which more people can read than logs. A
# secret is recognised by its shape or by the words around it. Every pattern in this package either
# consumes what it scans or has a bounded repeat, which keeps the time linear.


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
