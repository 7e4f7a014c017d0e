"""A SQLAlchemy engine on a store's URL, such as an application would have."""

from sqlalchemy import create_engine


def engine_for(url):
    # SQLAlchemy 2.0 would pick psycopg2 for a URL that names no driver.
    return create_engine(url.replace("postgresql://", "postgresql+psycopg://", 1))
