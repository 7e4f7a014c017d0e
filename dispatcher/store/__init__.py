"""All SQL, written once in SQLAlchemy Core. Instants are microseconds since the Unix epoch."""
