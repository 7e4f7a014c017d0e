"""Reads XML, keeping line numbers. A DOCTYPE is refused, so no entity is ever expanded."""

from collections.abc import Collection
from dataclasses import dataclass, field
from xml.sax import ContentHandler, SAXParseException
from xml.sax.xmlreader import AttributesImpl, Locator

from defusedxml import DefusedXmlException
from defusedxml.sax import parseString

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr

MAX_DEPTH = 20


@dataclass(slots=True)
class Element:
    name: str
    line: int
    children: list["Element"] = field(default_factory=list)
    chunks: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        self.allow(())
        return "".join(self.chunks).strip()

    def fault(self, message: str) -> InvalidInput:
        return InvalidInput(f"line {self.line}: {message}")

    def allow(self, names: Collection[str]) -> None:
        """Refuse any child with another name, since the import would silently lose it."""
        for child in self.children:
            if child.name not in names:
                hint = did_you_mean(child.name, names) or "; remove it"
                raise child.fault(f"<{self.name}> has no element {short_repr(child.name)}{hint}")

    def all(self, name: str) -> list["Element"]:
        return [child for child in self.children if child.name == name]

    def find(self, name: str) -> "Element | None":
        found = self.all(name)
        if len(found) > 1:
            raise found[1].fault(f"<{self.name}> has <{name}> twice; remove one")
        return found[0] if found else None

    def filled(self, name: str) -> "Element | None":
        """The child of this name, unless it is missing or empty."""
        child = self.find(name)
        return child if child and child.text else None

    def require(self, name: str) -> "Element":
        if (child := self.filled(name)) is None:
            raise self.fault(f"<{self.name}> has no <{name}>; add it")
        return child

    def text_of(self, name: str) -> str | None:
        child = self.filled(name)
        return child.text if child else None


class _Builder(ContentHandler):
    def __init__(self) -> None:
        super().__init__()
        self.open = [Element("", 0)]
        self._place = Locator()

    @property
    def line(self) -> int:
        return self._place.getLineNumber() or 1

    def setDocumentLocator(self, locator: Locator) -> None:
        self._place = locator

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        element = Element(name.rpartition(":")[2], self.line)
        if len(self.open) > MAX_DEPTH:
            raise element.fault(f"elements are nested over {MAX_DEPTH} deep; check the file")
        self.open[-1].children.append(element)
        self.open.append(element)

    def endElement(self, name: str) -> None:
        self.open.pop()

    def characters(self, content: str) -> None:
        self.open[-1].chunks.append(content)


def parse_xml(content: bytes) -> Element:
    builder = _Builder()
    try:
        parseString(content, builder, forbid_dtd=True)
    except SAXParseException as error:
        raise InvalidInput(
            f"line {error.getLineNumber()}: not well-formed XML ({error.getMessage()}); "
            "check the line, and that the file is XML in the encoding that it declares"
        ) from None
    except DefusedXmlException:
        raise InvalidInput(
            f"line {builder.line}: a DOCTYPE is refused, since entities are never expanded; "
            "remove it, and write their values in place"
        ) from None
    except InvalidInput:
        raise
    except (LookupError, ValueError):
        raise InvalidInput("line 1: its encoding can't be read; save it as UTF-8") from None
    return builder.open[0].children[0]
