"""Hides what looks like a secret, wherever data is shown to people. In doubt, it masks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.values import readable

MASK = "***"

_SECRET_NAME = re.compile(
    r"passw(or)?d(?!less)|passphrase|secret(?!ar[iy]|ion|ive)|credential|authorization|pwd"
    r"|cookie(?!_?cutter)|token(?!s|i[sz])|(api|access|auth|refresh)_tokens"
    r"|(api|access|private|signing|encryption|license|ssh)_?key(?!word|board)"
    r"|(^|_)(pass|auth|pin|jwt)(_|$)"
)
# A name that ends so states a fact about a secret. But `secrets_by_name` holds the secrets.
_FACT_ABOUT_SECRET = re.compile(
    r"(?<!_by)(?<!_per)(?<!_for)_(at|date|timestamp|expires(_in)?|expiry|expiration|lifetime|ttl"
    r"|timeout|age|seconds|minutes|hours|days|count|total|limit|budget|usage|used|rate|length|size"
    r"|name|type|kind|method|mode|provider|policy|consent|status|error|enabled|required|changed"
    r"|[a-z]+ed_(by|on)|endpoint|domain|file|stdin)$"
)
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*", re.ASCII)

# In these scripts no space ends a secret: Thai, Lao, Tibetan, Burmese, Khmer, and those of China,
# Japan and Korea.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7af\uf900-\ufaff\uff00-\uffef"
_WIDE_PUNCTUATION = "\u3001\u3002\u300d\u300f\uff01\uff09\uff0c\uff1b\uff1f"
_WORD = rf"""(?:[^\s&'"{_UNSPACED}]++|[^\s&'"][^\s&'"{_WIDE_PUNCTUATION}]*+)"""
_PLAIN_WORDS = r"(?:TOKEN|tokens?|auth\w*|scheme|header|and|or|of|is|to|with|needs|takes)(?![\w-])"

# In each pattern below, the last group that matched is the secret. Most are compiled at first use,
# because that takes 10 ms, and a process that only enqueues never needs them.
_QUOTED = r"""[bru]?(?:"((?:\\.|[^"\\\n])*+)|'((?:\\.|[^'\\\n])*+))"""
_QUOTE = re.compile("[bru]?['\"]")
# A traceback quotes lines of code, such as "token = fetch(user)".
_AFTER_EQUALS = rf"{_QUOTED}|(?!(?<= )(?:await |[\w.]++[(\[]))({_WORD})"
_AFTER_FLAG = rf"{_QUOTED}|(?!--|{_PLAIN_WORDS}[ .,])({_WORD})"
# Errors go on in prose after a colon, as in "InvalidToken: the signature is wrong".
_AFTER_COLON = (
    rf"{_QUOTED}|(?![A-Za-z][a-z]*+,? [a-z]|(?i:none|null|true|false)\b|[][{{}}()<>])({_WORD})"
)
_AFTER_HEADER = (
    r"(?:(?:[A-Z][\w-]*+|basic|bearer|token) ++)?+(?!TOKEN\b)"
    rf"""({_WORD}(?:(?<==)"[^"\n]*+",?|(?<=[;,]) (?=[\w.-]++=){_WORD})*+)"""
)
_NAMED = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]++)(?P<joint>=(?!=)| = |['"]?: *+|['"], ?(?=['"])| ++)""",
    re.ASCII,
)
_IN_URL = rf"""(?:(?!://|",)[^\s@{_WIDE_PUNCTUATION}])*+"""
_PORT = rf"""[0-9]{{1,5}}[/?#'",;)>{_UNSPACED}]"""
_HOST_BEFORE_PATH = r"(?=[\w-]++\.|localhost:)(?![^\s/@]*+@)"
_UNNAMED = (
    # This matches up to the last "@", since people leave one unescaped in a password. Digits and a
    # slash may begin a password too, so they are a port only on the web or after a dotted host.
    (
        rf"://(?!(?:(?<=http://)|(?<=https://)|{_HOST_BEFORE_PATH})[\w.-]++:{_PORT})"
        rf"[^\s:/@\[]*+:({_IN_URL}(?:@{_IN_URL}(?=@))*+)@"
    ),
    (
        r"(?a)(?:Bearer|BEARER|bearer(?= [a-z]*+[-\w.*][\w*]))(?<![A-Za-z]......) ++"
        rf"(?!{_PLAIN_WORDS})([\w.~+/=*|:%-]++)(?<!:)"
    ),
    r"PRIVATE KEY-----\s*+((?:[^-]|-(?!----))++)",
)
# Most text has none of these, and is then not read word by word.
_HINT = re.compile("pass|secret|credential|auth|pwd|cookie|token|key|pin|jwt")


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)


def masked(value: Any) -> Any:
    """A copy without the values of secret-looking keys and flags, and without secrets in text."""
    if isinstance(value, Mapping):
        return {key: _masked_under(key, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked_under(flag, item) for flag, item in with_flags(value)]
    if not isinstance(value, str):
        return value
    parts, shown_from = [], 0
    for start, end in sorted(_secrets_in(value)):
        if start >= shown_from:
            parts += [value[shown_from:start], MASK]
        shown_from = max(shown_from, end)
    return "".join([*parts, value[shown_from:]]) if parts else value


def with_flags(items: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Pair each item with the flag that it is the value of, such as "--password", or with ""."""
    flag = ""
    for item in items:
        is_flag = isinstance(item, str) and _FLAG.fullmatch(item)
        yield "" if is_flag and item.startswith("--") else flag, item
        flag = item if is_flag else ""


def masked_text(text: str, limit: int) -> str:
    """Make an error's text safe to store and to log: masked, and cut in the middle if too long."""
    # The first cut bounds the work. It may split a secret, but the second cut removes that part.
    return readable(masked(readable(text, 10 * limit)), limit)


def masked_exception(error: BaseException) -> BaseException:
    """Mask the texts in an exception and in its causes, for code that is given the object.

    Returns it, or a stand-in with its name and traceback if a text is not made from `args`.
    """
    unseen, seen, shows_secret = [error], set(), False
    while unseen:
        each = unseen.pop()
        seen.add(id(each))
        # An exception's class may refuse to be changed, as a frozen dataclass does.
        with suppress(Exception):
            each.args = tuple(masked(arg) if type(arg) is str else arg for arg in each.args)
        shows_secret = shows_secret or masked(text := text_of(each)) != text
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        linked = (each.__cause__, each.__context__, *members)
        unseen += [other for other in linked if other is not None and id(other) not in seen]
    if not shows_secret:
        return error
    kind = type(type(error).__name__, (Exception,), {"__module__": type(error).__module__})
    stand_in: BaseException = kind(masked(text_of(error)))
    return stand_in.with_traceback(error.__traceback__)


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:
        return "(its message cannot be shown)"


def refuse_masked(value: Any) -> None:
    """Refuse a value that came from `masked`: storing it would put the mask over the secret."""
    # This does not recurse, because nothing has limited the depth of nesting yet.
    unseen: list[tuple[object, Any]] = [("", value)]
    while unseen:
        key, item = unseen.pop()
        if isinstance(item, Mapping):
            unseen.extend(item.items())
        elif isinstance(item, list):
            unseen.extend((flag or key, each) for flag, each in with_flags(item))
        elif isinstance(item, str) and MASK in item and _is_mask(key, item):
            raise InvalidInput(
                f"{short_repr(key)} holds {MASK}, which is how a secret is shown, not the secret; "
                "send the real value"
            )


def _is_mask(key: object, text: str) -> bool:
    if text == MASK:
        return _is_secret(key)
    return any(text[start:end] == MASK for start, end in _secrets_in(text))


def _masked_under(key: object, value: Any) -> Any:
    can_be_secret = value is not None and not isinstance(value, bool)
    return MASK if key and can_be_secret and _is_secret(key) else masked(value)


def _is_secret(key: object) -> bool:
    if not _HINT.search(str(key).lower()):
        return False
    words = re.sub(r"[-.\s]|(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()
    return bool(_SECRET_NAME.search(words)) and not _FACT_ABOUT_SECRET.search(words)


def _secrets_in(text: str) -> Iterator[tuple[int, int]]:
    """Yield where each secret starts and ends. They are in no order, and may overlap."""
    for pattern in _UNNAMED:
        yield from (found.span(1) for found in _compiled(pattern).finditer(text) if found[1])
    if not _HINT.search(text.lower()):
        return
    position = 0
    while named := _NAMED.search(text, position):
        position = named.end()
        if found := _secret_after(named):
            position = found.end()
            if found[group := found.lastindex or 0]:
                yield found.span(group)


def _secret_after(named: re.Match[str]) -> re.Match[str] | None:
    name, joint, text, start = named["name"], named["joint"], named.string, named.end()
    needs_flag = joint.isspace() or "," in joint
    if (needs_flag and not _FLAG.fullmatch(name)) or not _is_secret(name):
        return None
    if needs_flag:
        return _compiled(_AFTER_FLAG).match(text, start)
    if name.lower().endswith(("authorization", "cookie")) and not _QUOTE.match(text, start):
        return _compiled(_AFTER_HEADER).match(text, start)
    if "=" in joint:
        return _compiled(_AFTER_EQUALS).match(text, start)
    # A host, a file or an image is followed by a colon too: "auth:8080", "auth.py: 3 errors".
    is_other = joint == ":" or (joint[0] == ":" and "." in name)
    return None if is_other else _compiled(_AFTER_COLON).match(text, start)
