"""Tells the names of secrets from the other uses of "token", "key" and "secret"."""

import itertools
import re

_WORD = re.compile(r"[A-Z]++(?![a-z])|[A-Z]?[a-z]++")
PASSWORDS = ("password", "passwd", "passphrase", "passcode")
_SECRET_ENDINGS = (*PASSWORDS, "token", "secret", "apikey", "accesskey", "secretkey")
_SECRET_LAST_WORDS = frozenset(
    {"auth", "authorization", "cookie", "credential", "credentials", "creds", "dockerconfigjson"}
    | {"pass", "passwords", "pat", "pwd", "sas", "sig", "signature"}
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
    | {
        "names",
        "namespace",
        "path",
        "policy",
        "prefix",
        "provider",
        "ref",
        "selector",
        "source",
        "type",
    }
    | {"uri", "url", "user", "username", "version"}
)


def is_secret_name(name: str) -> bool:
    """Its last word says so, as in HF_TOKEN, and so any value of it is a secret."""
    words = _words(name)
    if words[-2:] in (["key", "id"], ["secret", "value"], ["token", "value"]):
        words.pop()
    if not words or (words[-1] == "token" and "per" in words):
        return False
    if _KEY_HEADER.fullmatch(name[-80:]) and _NO_SECRET_KEYS.isdisjoint(words):
        return True
    return _tells(words[-2] if len(words) > 1 else "", words[-1])


def hints_at_secret(name: str) -> bool:
    """Some word of it does, as in TOKEN_FOR_HUB or token_budget, and so the value must decide."""
    words = _words(name)
    hinted = False
    for before, word in itertools.pairwise(["", *words]):
        # Among environment variables, a key is rarely that of a dictionary.
        is_key = word == "key" and name.isupper() and before not in {"cache", "public"}
        if (is_key and len(words) > 1) or _HINT.fullmatch(word) or _tells(before, word):
            hinted = True
        elif word in _ATTRIBUTES:
            hinted = False
    return hinted


def is_vocabulary_token(before: str, word: str) -> bool:
    return word.lower() == "token" and before.lower() in _VOCABULARY_TOKEN_KINDS


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name[-80:])]


def _tells(before: str, word: str) -> bool:
    if word in {"key", "keys", "tokens"}:
        return before in _SECRET_KEY_KINDS
    if is_vocabulary_token(before, word):
        return False
    return word in _SECRET_LAST_WORDS or word.endswith(_SECRET_ENDINGS)
