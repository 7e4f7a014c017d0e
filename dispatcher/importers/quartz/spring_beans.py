"""The beans of a Spring XML file, with their parents, references and placeholders resolved."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from dispatcher.common.errors import short_repr
from dispatcher.importers.draft import Draft, NotCarried
from dispatcher.importers.quartz.properties import fill_placeholders, parse_properties
from dispatcher.importers.quartz.xml_tree import Element

_P_NAMESPACE = "http://www.springframework.org/schema/p"
_MOST_PARENTS = 20
_MOST_NESTED_VALUES = 100_000
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True, slots=True)
class Reference:
    """The name of a bean that is not in the file."""

    name: str


@dataclass(eq=False)
class Bean:
    element: Element
    file: "BeanFile"

    @property
    def names(self) -> list[str]:
        given = self.element.attributes
        return re.findall(r"[^,;\s]+", f"{given.get('id', '')} {given.get('name', '')}")

    @property
    def is_made(self) -> bool:
        """False for a template, and for a bean that a later one of the same name replaces."""
        is_abstract = self.element.attributes.get("abstract") == "true"
        return not is_abstract and id(self.element) not in self.file.replaced

    @cached_property
    def lineage(self) -> list[Element]:
        """Its own element, and then those of its parents that are in the file."""
        found = [self.element]
        while parent := self.file.named.get(found[-1].attributes.get("parent", "")):
            if len(found) > _MOST_PARENTS:
                break
            found.append(parent)
        return found

    @property
    def class_name(self) -> str:
        names = (each.attributes.get("class", "").strip() for each in self.lineage)
        return next(filter(None, names), "")

    @cached_property
    def properties(self) -> dict[str, Element]:
        """Each `<property>`, with one made for each `p:` attribute."""
        found = {}
        for element in reversed(self.lineage):
            for attribute, text in element.attributes.items():
                prefix, _, name = attribute.rpartition(":")
                if prefix in self.file.p_prefixes:
                    given = {"ref" if name.endswith("-ref") else "value": text}
                    name = re.sub("-(.)", lambda m: m[1].upper(), name.removesuffix("-ref"))
                    found[name] = Element("property", element.line, given)
            for child in element.all("property"):
                name = child.attributes.get("name", "").strip()
                found[name[:1].lower() + name[1:]] = child
        return found

    def value(self, name: str) -> "Value":
        return self.file.value_in(self.properties[name]) if name in self.properties else None

    def text(self, name: str) -> str | None:
        value = self.value(name)
        if isinstance(value, Bean) and value.class_name in (
            "java.lang.String",
            "java.util.TimeZone",
        ):
            value = next(map(self.file.value_in, value.element.all("constructor-arg")), value)
        if not isinstance(value, str | int | float | None):
            raise NotCarried(f"Its {name} is computed by a bean. Write the value in its place.")
        self.file.draft.secrets.update(self.file.secrets)
        return None if value is None else str(value).strip() or None

    def entry(self, name: str, key: str) -> "Value":
        """Read only one entry of some `Properties`, since the others' placeholders may be unset."""
        held = self.file.value_in(self.properties[name], key) if name in self.properties else None
        self.file.draft.secrets.update(self.file.secrets)
        return held.get(key) if isinstance(held, dict) else None

    def items(self, name: str) -> list["Value"]:
        value = self.value(name)
        return value if isinstance(value, list) else [] if value is None else [value]


Value = str | int | float | Bean | Reference | list["Value"] | dict[str, "Value"] | None


@dataclass
class BeanFile:
    placeholders: Mapping[str, str]
    draft: Draft
    #: Every bean, inner ones included, by the identity of its element.
    beans: dict[int, Bean] = field(default_factory=dict)
    named: dict[str, Element] = field(default_factory=dict)
    replaced: set[int] = field(default_factory=set)
    p_prefixes: set[str] = field(default_factory=lambda: {"p"})
    #: What secret-looking placeholders gave to the value that was read last.
    secrets: list[str] = field(default_factory=list)
    _aliases: dict[str, str] = field(default_factory=dict)
    _values_read = 0
    _only_key: str | None = None

    def read(self, section: Element) -> None:
        """Take in a `<beans>` element, if its profile is active."""
        if not self._is_active(profile := section.attributes.get("profile", "")):
            self.draft.leave_out(
                f"line {section.line}",
                f"The beans of the profile {short_repr(profile)}. "
                "To import them, set spring.profiles.active in a file for --properties.",
            )
            return
        self._note_prefixes(section)
        for element in section.children:
            given = element.attributes
            if element.name == "beans":
                self.read(element)
                continue
            if element.name == "alias":
                self._aliases[given.get("alias", "")] = given.get("name", "")
            elif element.name == "import":
                resource = short_repr(given.get("resource"))
                self.draft.note(f"Line {element.line}: the imported file {resource} is not read.")
            else:
                names = Bean(element, self).names
                self.replaced.update(id(self.named[n]) for n in names[:1] if n in self.named)
                self.named |= dict.fromkeys(names, element)
            self._take_in(element)

    def value_in(self, holder: Element, only_key: str | None = None) -> Value:
        """The value of a `<property>`, `<entry>` or `<constructor-arg>`."""
        self._values_read, self._only_key, self.secrets = 0, only_key, []
        try:
            return self._held(holder)
        except RecursionError:
            raise NotCarried("Its values refer to themselves. Check their references.") from None

    def _take_in(self, element: Element) -> None:
        self._note_prefixes(element)
        if element.name == "bean":
            self.beans[id(element)] = Bean(element, self)
        elif element.name == "scheduled":
            task = ".".join(element.attributes.get(name, "") for name in ("ref", "method"))
            self.draft.leave_out(
                f"line {element.line}",
                f"{short_repr(task)} is run by Spring's own scheduler, not by Quartz. "
                'Write its trigger by hand; its cron takes dialect = "spring".',
            )
        for child in element.children:
            self._take_in(child)

    def _note_prefixes(self, element: Element) -> None:
        declared = (name for name, uri in element.attributes.items() if uri == _P_NAMESPACE)
        self.p_prefixes.update(name.removeprefix("xmlns:") for name in declared)

    def _is_active(self, profiles: str) -> bool:
        listed = self.placeholders.get("spring.profiles.active") or "default"
        active = re.findall(r"[^,\s]+", listed)
        wanted = re.findall(r"[^,;\s]+", profiles)
        return not wanted or any((n.lstrip("!") in active) != n.startswith("!") for n in wanted)

    def _held(self, holder: Element, java_type: str = "") -> Value:
        java_type = holder.attributes.get("value-type", java_type)
        if "value" in holder.attributes:
            return self._scalar(holder.attributes["value"], java_type)
        if name := holder.attributes.get("ref") or holder.attributes.get("value-ref"):
            return self._referred_to(name)
        inner = (child for child in _content(holder) if child.name != "key")
        return next((self._value(child, java_type) for child in inner), None)

    def _value(self, element: Element, java_type: str = "") -> Value:
        self._values_read += 1
        if self._values_read > _MOST_NESTED_VALUES:
            raise NotCarried(f"A property has over {_MOST_NESTED_VALUES:,} values. Shorten it.")
        given = element.attributes
        of_items = given.get("value-type", "")
        match element.name:
            case "bean":
                return self.beans[id(element)]
            case "value":
                return self._scalar(element.text, given.get("type", java_type))
            case "ref":
                return self._referred_to(given.get("bean") or given.get("local") or "")
            case "constant":
                return given.get("static-field", "").rpartition(".")[2]
            case "null":
                return None
            case "list" | "set" | "array":
                return [self._value(child, of_items) for child in _content(element)]
            case "map":
                return {key: self._held(each, of_items) for key, each in self._entries(element)}
            case "props" | "properties" if "location" not in given:
                return {key: self._filled(each.text) for key, each in self._entries(element)}
        return Reference(given.get("id", element.name))

    def _scalar(self, text: str, java_type: str) -> Value:
        if key := self._only_key:
            # Spring takes the text of a `.properties` file for `Properties`.
            found = parse_properties(text).get(key)
            return {} if found is None else {key: self._filled(found)}
        return _typed(self._filled(text), java_type)

    def _entries(self, element: Element) -> list[tuple[str, Element]]:
        only_key, self._only_key = self._only_key, None
        keyed = ((self._key(entry), entry) for entry in _content(element))
        return [(key, entry) for key, entry in keyed if only_key in (None, key)]

    def _key(self, entry: Element) -> str:
        inner = entry.find("key")
        return str(self._held(inner) if inner else self._filled(entry.attributes.get("key", "")))

    def _referred_to(self, name: str) -> Value:
        name = self._filled(name).strip()
        element = self.named.get(self._aliases.get(name, name))
        return Reference(name) if element is None else self._value(element)

    def _filled(self, text: str) -> str:
        return fill_placeholders(text, self.placeholders, self.secrets)


def _content(element: Element) -> Iterator[Element]:
    return (child for child in element.children if child.name not in ("description", "meta"))


def _typed(text: str, java_type: str) -> Value:
    """Convert to a number or a boolean. Other types stay text, as they do from Quartz's tables."""
    word = text.strip().lower()
    try:
        match java_type.strip().removeprefix("java.lang.").lower():
            case "int" | "integer" | "long" | "short" | "byte":
                return int(word, 16 if "0x" in word else 10) if word else None
            case "double" | "float":
                return float(word.rstrip("df")) if word else None
            case "boolean":
                return _TRUTHS[word] if word else None
    except (KeyError, ValueError):
        raise NotCarried(
            f"One of its values is not the {short_repr(java_type)} that it is said to be. "
            "Correct the value or its type."
        ) from None
    return text
