"""Named tokens. A row has a token's digest, from which the token cannot be recovered."""

from itertools import starmap
from typing import NamedTuple

from sqlalchemy import Text, select

from dispatcher.store.database.sql import BulkInsert, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.schema import tokens


class TokenRow(NamedTuple):
    key: str
    digest: str
    role: str
    selector: str | None
    created_at: int


_IS_NAMED = tokens.c.key == param("key", Text)
_ALL = select(tokens).order_by(tokens.c.key)
_NAMED = select(tokens).where(_IS_NAMED)
_WITH_DIGEST = select(tokens).where(tokens.c.digest == param("digest", Text))
_INSERT = BulkInsert(tokens, TokenRow._fields)
_DELETE = tokens.delete().where(_IS_NAMED)


def every(tx: Transaction) -> list[TokenRow]:
    return list(starmap(TokenRow, tx.tuples(_ALL)))


def named(tx: Transaction, name: str) -> TokenRow | None:
    return next(starmap(TokenRow, tx.tuples(_NAMED, key=name)), None)


def with_digest(tx: Transaction, digest: str) -> TokenRow | None:
    return next(starmap(TokenRow, tx.tuples(_WITH_DIGEST, digest=digest)), None)


def insert(tx: Transaction, row: TokenRow) -> None:
    tx.change_each(_INSERT, [row])


def delete(tx: Transaction, name: str) -> None:
    tx.change(_DELETE, key=name)
