"""Redacts a secret that only the words around it reveal: in a command, a pair or a sentence."""

import re

from plainserve.text.secret_names import (
    REDACTED,
    could_be_secret,
    hints_at_secret,
    is_secret_name,
    is_vocabulary_token,
)

# In a command.
# Between two arguments: a space, or the quotes and the comma of a list.
_GAP = r"(?:\\?[\"'], ?\\?[\"']| )"
_ARGUMENT = r"(?P<value>\"[^\"]++\"|'[^']++'|(?<=[\"'])[^\"']*[^\"'\\]|(?!-)\S*[^\s\"',)\]\\])"

_OTHER_ARGUMENTS = r"(?:(?! && | \| |; ).){0,300}?"
_PASSWORD_FLAGS = {
    "login|sshpass|mongo|mongosh": rf"-p(?:{_GAP}|=|(?=\w|[\"']\w))",
    "mysql|mysqldump|mariadb": r"-p(?=[^\s\"'])",
    "redis-cli|valkey-cli": f"-a{_GAP}",
    "ossutil|ossutil64|obsutil": f"-k(?:{_GAP}|=)",
}
_COMMANDS = (
    *(
        re.compile(rf"\b(?:{programs})\b{_OTHER_ARGUMENTS}(?<![\w-]){flag}{_ARGUMENT}")
        for programs, flag in _PASSWORD_FLAGS.items()
    ),
    # These programs take a password with no flag at all.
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

# In a pair.
_NAME = r"(?P<name>[\w.-]{1,80}+)"
_QUOTE = r"(?:\\?[\"']|&quot;|&#39;)"
_QUOTED = rf"[bu]?(?P<quote>{_QUOTE})(?P<value>(?:(?!(?P=quote))(?:\\.|.))*+)"
_OPEN, _CLOSE = r"(?:<|&lt;|\\u003[cC])", r"(?:>|&gt;|\\u003[eE])"
_TAG = rf"{_OPEN}(?:\w{{1,20}}:)?{_NAME}(?: [^<>&]{{0,200}}+)?{_CLOSE}"
_TEXT = rf"(?:<!\[CDATA\[)?+(?P<value>(?:(?!{_OPEN}|\]\]>).)++)"

# Each pattern finds a name, and looks ahead for its value.
_TUPLE = re.compile(
    rf"(?P<opens>[(\[] ?)?[bu]?{_QUOTE}{_NAME}(?={_QUOTE}, ?{_QUOTED}(?!{_QUOTE}:))"
)
_TUPLE_END = re.compile(rf"{_QUOTE} ?[)\]]")
_OTHER_PAIRS = tuple(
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

# In a sentence.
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


def redact_arguments(line: str) -> str:
    """Redacts a password on a command line or in an argument list, where no flag names it.

    `-p` is a port or a path to most programs, so it counts only after those that are listed.
    """
    for form in _COMMANDS:
        line = form.sub(_without_value, line)
    return line


def redact_pairs(line: str) -> str:
    """Redacts a value that stands beside its name: in a tuple, in a record or in markup."""
    for form in (_TUPLE, *_OTHER_PAIRS):
        line = _redact_form(form, line)
    return line


def redact_prose(line: str) -> str:
    """Redacts a secret in a sentence: "Invalid token x", "access key x is not valid".

    Most words after "token" or "key" are no secrets, so only one that could be a secret is removed.
    """
    pieces, copied = [], 0
    for found in _AFTER_NOUN.finditer(line):
        if found.start("value") >= copied and _is_secret(found):
            pieces += [line[copied : found.start("value")], REDACTED]
            copied = found.end("value")
    line = "".join(pieces) + line[copied:]
    return _BEFORE_NOUN.sub(_unless_word, line) if " is " in line else line


def _without_value(found: re.Match[str]) -> str:
    value = found["value"]
    # Text is cleaned more than once, and most values end before a closing bracket.
    return found[0] if f"{value}]" == REDACTED else found[0].removesuffix(value) + REDACTED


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
    """Tells a name with its value from a list of names, such as ('token', 'revision', 'path')."""
    closes = _TUPLE_END.match(found.string, found.end("value"))
    both_names = found["value"].isupper() and is_secret_name(found["value"])
    return bool(found["opens"] and closes) and not both_names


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
