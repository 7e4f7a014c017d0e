"""Reads pages as a person would: their text, their tables, and their forms."""

import html
import re
from html.parser import HTMLParser

import pytest

both_stores = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)


def text(markup):
    """Return what is shown, without the marks that only decorate."""
    markup = re.sub(r'<span class="cell [^>]*>.</span>', "", markup)
    markup = re.sub(r"</?(td|th|tr|dt|dd|p|li|small|div|h\d)\b[^>]*>", " ", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def part(page, name):
    """Return the markup of the element with this id."""
    return re.search(rf'<(\w+) id="{name}".*?</\1>', page, re.S)[0]


def heading(page):
    return text(re.search(r"<h1>.*?</h1>", page, re.S)[0])


def rows(markup):
    """Return the text of each cell, by the key of its row."""
    return {
        html.unescape(key): [text(cell) for cell in re.findall(r"<td.*?</td>", row, re.S)]
        for key, row in re.findall(r'<tr data-key="(.*?)">(.*?)</tr>', markup, re.S)
    }


def links(markup, words=""):
    found = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', markup, re.S)
    return [html.unescape(target) for target, inner in found if words in text(inner)]


def notice(page):
    return text(re.search(r'role="status">(.*?)</p>', page)[1])


def alert(page):
    return text(re.search(r'role="alert">(.*?)</p>', page)[1])


class _Forms(HTMLParser):
    def __init__(self):
        super().__init__()
        self.found = []

    def handle_starttag(self, tag, pairs):
        attributes = dict(pairs)
        if tag == "form":
            self.found.append((attributes["action"], {}))
        elif tag == "input" and "name" in attributes and attributes.get("type") != "checkbox":
            self.found[-1][1][attributes["name"]] = attributes.get("value", "")


def forms(markup, action):
    """Return the fields of each form that leads to this action."""
    parser = _Forms()
    parser.feed(markup)
    return [fields for target, fields in parser.found if target == action]


def act(client, action, **form):
    return client.post(f"/do/{action}", data=form, follow_redirects=True)


def say_yes(client, question, action):
    [fields] = forms(question, f"/do/{action}")
    return notice(act(client, action, **fields).text)
