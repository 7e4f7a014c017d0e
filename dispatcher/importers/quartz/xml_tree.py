"""Reads XML, keeping line numbers. No entity is ever expanded, and no DTD is fetched."""

import io
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from xml.sax import ContentHandler, SAXParseException
from xml.sax.handler import feature_external_ges
from xml.sax.xmlreader import AttributesImpl, Locator

from defusedxml import DefusedXmlException
from defusedxml.expatreader import DefusedExpatParser

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr

MAX_DEPTH = 40

_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")


@dataclass(slots=True)
class Element:
    name: str
    line: int
    attributes: dict[str, str] = field(default_factory=dict)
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
        element = Element(name.rpartition(":")[2], self.line, dict(attrs.items()))
        if len(self.open) > MAX_DEPTH:
            raise element.fault(f"elements are nested over {MAX_DEPTH} deep; check the file")
        self.open[-1].children.append(element)
        self.open.append(element)

    def endElement(self, name: str) -> None:
        self.open.pop()

    def characters(self, content: str) -> None:
        self.open[-1].chunks.append(content)

    def skippedEntity(self, name: str) -> None:
        raise DefusedXmlException


class _Parser(DefusedExpatParser):
    """Passes over the DOCTYPE of an old Spring file, but refuses one that declares anything."""

    def defused_start_doctype_decl(
        self, name: str, sysid: str | None, pubid: str | None, has_internal_subset: bool
    ) -> None:
        if has_internal_subset:
            raise DefusedXmlException


def parse_xml(content: bytes) -> Element:
    builder, parser = _Builder(), _Parser(forbid_dtd=True, forbid_external=False)
    parser.setFeature(feature_external_ges, False)
    parser.setContentHandler(builder)
    try:
        # The parser itself can't read encodings such as GBK and Shift_JIS.
        declared = _DECLARED_ENCODING.match(content)
        parser.parse(
            io.StringIO(content.decode(declared[1].decode())) if declared else io.BytesIO(content)
        )
    except SAXParseException as error:
        raise InvalidInput(
            f"line {error.getLineNumber()}: not well-formed XML ({error.getMessage()}); "
            "check the line, and that the file is XML in the encoding that it declares"
        ) from None
    except DefusedXmlException:
        raise InvalidInput(
            f"line {builder.line}: entities are never expanded; "
            "remove the DOCTYPE, and write their values in place"
        ) from None
    except InvalidInput:
        raise
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidInput(
            f"line {line} is not {error.encoding}, which the file declares; save it so"
        ) from None
    except (LookupError, ValueError):
        raise InvalidInput("line 1: its encoding can't be read; save it as UTF-8") from None
    return builder.open[0].children[0]
