"""Redacts a value because of its name: `HF_TOKEN=x`, `"password": "x"`, `--api-key x`.

Engine and kubelet messages are full of "token", "key" and "secret" in other senses. So prose after
a colon is left alone, and so is a harmless value of a name that only hints at a secret.
"""

import itertools
import re

REDACTED = "[redacted]"

# The words of a secret's name.
_WORD = re.compile(r"[A-Z]++(?![a-z])|[A-Z]?[a-z]++")
_PASSWORDS = ("password", "passwd", "passphrase", "passcode")
_SECRET_ENDINGS = (*_PASSWORDS, "token", "secret", "apikey", "accesskey", "secretkey")
_SECRET_LAST_WORDS = frozenset(
    {"auth", "authorization", "cookie", "credential", "credentials", "creds", "dockerconfigjson"}
    | {"pass", "passwords", "pat", "pwd", "sas", "sig", "signature"}
    | {"hft"}  # llama.cpp's short flag for --hf-token
)
_SECRET_KEY_KINDS = frozenset(
    {"access", "account", "api", "app", "auth", "client", "encryption", "hf", "license"}
    | {"master", "openai", "private", "secret", "session", "signing", "ssh", "storage"}
    | {"subscription"}
)
_VOCABULARY_TOKEN_KINDS = frozenset(
    {"bos", "cls", "end", "eos", "first", "image", "last", "mask", "max", "next", "num", "output"}
    | {"eog", "eot", "lf", "pad", "per", "sep", "special", "start", "stop", "unexpected", "unk"}
)
# X-Hub-Key or Ocp-Apim-Key, in the case in which any library may print it.
_KEY_HEADER = re.compile(r"(?i:(?:http_)?x[-_][\w-]*key)|(?:[A-Z][A-Za-z0-9]*+-)+[A-Za-z]*Key")
_NO_SECRET_KEYS = frozenset({"cache", "idempotency", "public"})
# A name in capitals may run its words together.
_HINT = re.compile(r"bearer|jwt|otp|pw|\w*(?:passw|apikey|secret)\w*|\w*token(?!s|i[sz])\w+")
# After one of these, the value says something about the secret and is not the secret itself.
_ATTRIBUTES = frozenset(
    {"algorithm", "at", "backend", "class", "config", "dir", "dtype", "endpoint", "env", "error"}
    | {"expiry", "file", "format", "helper", "host", "ids", "method", "mode", "name"}
    | {"names", "namespace", "path", "policy", "prefix", "provider", "ref", "selector", "source"}
    | {"type", "uri", "url", "user", "username", "version"}
)

# Values that are no secrets, where the name leaves doubt.
_SHORTEST_SECRET = 6
_NO_SECRET = re.compile(
    r"(?i:none|null|nil|true|false|auto)|\[redacted\].*"
    r"|[-+]?\d{1,9}(?:[.,:/-]\d{1,9}){0,3}[A-Za-z%/]{0,5}"  # a number, with or without its unit
    r"|\d{4}-\d\d-\d\dT[\d:.+Z-]+"
    r"|(?:~|\.{0,2})/[a-z_.][\w./-]*|\w+://.*"  # a path or a URL
    r"|[-<\[{(].*|\$\{?[A-Z_]+\}?|\*+"  # a flag, a special token, a structure or a placeholder
    r"|[A-Z]+(?:_[A-Z]+)+"  # an environment variable
)
_READS_LIKE_WORDS = re.compile(
    r"[A-Za-z][a-z]{0,14}(?:['/-][a-z]{1,14}|\(s\))?|[A-Z]{1,10}"
    r"|[A-Za-z]?[a-z]+(?:[A-Z][a-z]{2,}){1,5}"  # a class or a field
    r"|[a-z]+(?:[_.][a-z]+|\.\d+)+(?:\(.*)?"  # a variable, a call or a tensor
    r"|[a-z_]+=(?!=).*"
)

# A name, and the value that follows it.
_NAME = re.compile(
    r"(?<![\w.-])(?P<name>[\w.-]++)"
    r"(?P<link>\\?[\"']?, ?\\?[\"']?value\\?[\"']?: ?"  # an entry of a container's env
    r"|\\?[\"']?\]? ?(?:=>|:=|[:=]|%3[Dd]) ?"
    r"|\\?[\"'], ?| )"  # only after a flag, in an argument list or on a command line
)
_PREVIOUS_WORD = re.compile(r"[A-Za-z]+ $")

_QUOTED = re.compile(
    r"(?P<open>(?:[bru]|\w{1,20}\()?(?P<quote>\\?[\"']))"
    r"(?:(?!(?P=quote))(?:\\.|.))*(?P<close>(?P=quote)|$)"
)
_OPENING = re.compile(r"(?:\[?[bru]?\\?[\"'])?([^\s,;\"')\]}]{0,63}[^\s,;\"')\]}.:\\])")
_LIST = re.compile(r"(?:\[|\((?=[bu]?\\?[\"']))(?:'[^']*+'|\"[^\"]*+\"|[^\])])*+[\])]?")
_OBJECT_OPENING = re.compile(r"\{ ?\\?[\"']")
_BRACE_OR_STRING = re.compile(r"[{}]|'[^']*+'|\"[^\"]*+\"")
# No header opens with two plain words, as "require authorization: server message:" does.
_HEADER_VALUE = re.compile(r"(?!(?!bearer|basic|token)[a-z]{1,15} [a-z]{1,15}[: ])[^\"']++")
# Punctuation belongs to the value unless it ends the word.
_BARE = re.compile(r"(?:(?i:bearer|basic|token) )?\S*[^\s,;\"')\]}]")
# vLLM's --api-key takes several values.
_FURTHER_KEYS = re.compile(r"(?: (?!-)(?=\S{0,64}\d)\S{6,})*")
_PLACEHOLDER = re.compile(r"(?i:none|null|nil|true|false)[`.]{0,2}|\*+|\$\{?[A-Z_]+\}?|--\S*")
_PROSE_OPENER = re.compile(
    r"(?i:a|and|cannot|expected|failed|flag|for|has|if|in|invalid|is|missing|must|no|not|option|or"
    r"|required|the|to|unexpected|was|when|with)[.:]?"
)
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,15}[.:]?|[A-Z]+(?:_[A-Z]+)+|\d{3}")


def redact_named(line: str) -> str:
    pieces = []
    copied = position = 0
    while named := _NAME.search(line, position):
        position = named.end("name")
        if _introduces_secret(named) and (value := _secret_value(named)):
            replacement, position = value
            pieces += [line[copied : named.end()], replacement]
            copied = position
    return "".join(pieces) + line[copied:]


def is_secret_name(name: str) -> bool:
    """The name's last word marks a secret, as in HF_TOKEN, so any value is one."""
    words = _words(name)
    if words[-2:] in (["key", "id"], ["secret", "value"], ["token", "value"]):
        words.pop()
    if not words or (words[-1] == "token" and "per" in words):
        return False
    if _KEY_HEADER.fullmatch(name[-80:]) and _NO_SECRET_KEYS.isdisjoint(words):
        return True
    return _marks_secret(words[-2] if len(words) > 1 else "", words[-1])


def hints_at_secret(name: str) -> bool:
    """Some word suggests a secret, as in TOKEN_FOR_HUB or token_budget, so the value decides."""
    words = _words(name)
    hinted = False
    for before, word in itertools.pairwise(["", *words]):
        # Among environment variables, a key is rarely that of a dictionary.
        is_key = word == "key" and name.isupper() and before not in {"cache", "public"}
        if (is_key and len(words) > 1) or _HINT.fullmatch(word) or _marks_secret(before, word):
            hinted = True
        elif word in _ATTRIBUTES:
            hinted = False
    return hinted


def could_be_secret(value: str) -> bool:
    """The value is no setting, path, URL or placeholder, and does not read like words."""
    return not (_is_no_secret(value) or _READS_LIKE_WORDS.fullmatch(value))


def is_vocabulary_token(before: str, word: str) -> bool:
    return word.lower() == "token" and before.lower() in _VOCABULARY_TOKEN_KINDS


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name[-80:])]


def _marks_secret(before: str, word: str) -> bool:
    if word in {"key", "keys", "tokens"}:
        return before in _SECRET_KEY_KINDS
    if is_vocabulary_token(before, word):
        return False
    return word in _SECRET_LAST_WORDS or word.endswith(_SECRET_ENDINGS)


def _is_no_secret(value: str) -> bool:
    """The value is a setting, a path, a URL or a placeholder."""
    return len(value) < _SHORTEST_SECRET or bool(_NO_SECRET.fullmatch(value))


def _introduces_secret(named: re.Match[str]) -> bool:
    name, link = named["name"], named["link"]
    if link.rstrip()[-1:] in {"", ","} and not name.startswith("--"):
        return False
    ends_a_path = named.string[named.start() - 1 : named.start()] == "/"
    if ends_a_path and link.startswith(":"):  # an image's tag, or "<file>: no such file"
        return False
    if is_secret_name(_with_previous_word(named)):
        return True
    if not hints_at_secret(name) or not (opening := _OPENING.match(named.string, named.end())):
        return False
    is_variable = name.isupper() and "=" in link
    return not _is_no_secret(opening[1]) if is_variable else could_be_secret(opening[1])


def _with_previous_word(named: re.Match[str]) -> str:
    """A name may be written as two words: "API key: x", "EOS token = 2"."""
    name, start = named["name"], named.start()
    if name.lower() not in {"key", "token"}:
        return name
    previous = _PREVIOUS_WORD.search(named.string, max(start - 20, 0), start)
    # To the kubelet, a "secret key" is the name of an entry in a Secret.
    return previous[0] + name if previous and previous[0] != "secret " else name


def _secret_value(named: re.Match[str]) -> tuple[str, int] | None:
    """The replacement for the value after a name, and where that value ends."""
    line, start = named.string, named.end()
    if quoted := _QUOTED.match(line, start):
        if quoted.end("open") == quoted.start("close"):
            return None
        return quoted["open"] + REDACTED + quoted["close"], quoted.end()
    if listed := _LIST.match(line, start):
        return REDACTED, listed.end()
    if _OBJECT_OPENING.match(line, start):
        return REDACTED, _end_of_object(line, start)
    if named["name"].lower().endswith(("authorization", "cookie")):
        header = _HEADER_VALUE.match(line, start)
        return (REDACTED, header.end()) if header else None
    # Checked on a short slice first, so that a long run of harmless pairs is not rescanned.
    opening = re.split(r"[\s,;\"')\]}]", line[start : start + 64], maxsplit=1)[0]
    if not opening or _PLACEHOLDER.fullmatch(opening) or _is_prose(named, opening):
        return None
    bare = _BARE.match(line, start)
    if not bare:
        return None
    further = _FURTHER_KEYS.match(line, bare.end()) if named["link"] == " " else None
    return REDACTED, (further or bare).end()


def _end_of_object(line: str, start: int) -> int:
    depth = 0
    for found in _BRACE_OR_STRING.finditer(line, start):
        depth += {"{": 1, "}": -1}.get(found[0], 0)
        if depth == 0:
            return found.end()
    return len(line)


def _is_prose(named: re.Match[str], word: str) -> bool:
    """Tells "failed to fetch token: connection refused" from "token: s3cr3t"."""
    name, link = named["name"].lower(), named["link"]
    if "=" in link or not link.endswith(" ") or word.lower() in {"bearer", "basic", "token"}:
        return False
    if _PROSE_OPENER.fullmatch(word):
        return True
    goes_on = named.end() + len(word) < len(named.string)
    could_be_noun = name.isalpha() and not name.endswith(_PASSWORDS)
    return goes_on and could_be_noun and bool(_PLAIN_WORD.fullmatch(word))
