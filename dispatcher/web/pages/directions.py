"""Keeps Arabic, Hebrew and direction marks in users' text from reordering what is around them."""

import re

_LETTER = r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_OVERRIDE = r"[\u200f\u202a-\u202e\u2066-\u2069]"
_ANY = re.compile(f"{_LETTER}|{_OVERRIDE}")
# A slash ends a phrase, so that a key's group stays on the left of its name.
_PHRASE = re.compile(f"{_LETTER}(?:[ 0-9,.!?()_\u200c\u200d-]{{0,20}}+{_LETTER})*|({_OVERRIDE})")
# Escaping leaves no angle bracket outside a tag. These elements cannot hold another.
_TEXT = re.compile(r"(<(?!title|text|option)[^>]*>)([^<]+)")


def isolate_right_to_left(page: str) -> str:
    if not _ANY.search(page):
        return page
    return _TEXT.sub(lambda text: text[1] + _PHRASE.sub(_isolated, text[2]), page)


def _isolated(phrase: re.Match[str]) -> str:
    return ascii(phrase[1]).strip("'") if phrase[1] else f"<bdi>{phrase[0]}</bdi>"
