"""Conditions that look for text or bytes inside a column."""

from typing import Any

from sqlalchemy import Boolean, ColumnElement, func, literal, or_
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement


class _Contains(FunctionElement[bool]):
    inherit_cache = True
    type = Boolean()


@compiles(_Contains, "sqlite")
def _contains_sqlite(element: _Contains, compiler: Any, **options: Any) -> str:
    return f"(instr({compiler.process(element.clauses, **options)}) > 0)"


@compiles(_Contains, "postgresql")
def _contains_postgres(element: _Contains, compiler: Any, **options: Any) -> str:
    whole, part = element.clauses
    return f"(position({compiler.process(part, **options)} IN {compiler.process(whole)}) > 0)"


def contains_any(column: Any, parts: list[Any]) -> ColumnElement[bool]:
    return or_(*(_Contains(column, literal(part)) for part in parts))


def contains_text(column: Any, text: str) -> ColumnElement[bool]:
    """Ignore case. The databases fold only ASCII, so other letters are tried in the usual ways."""
    spellings = (text, text.lower(), text.upper(), text.title())
    folded = {each.encode().lower().decode() for each in spellings}
    return contains_any(func.lower(column), sorted(folded))
