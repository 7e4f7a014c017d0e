"""Running statements on SQLite and PostgreSQL. What differs between the two is here."""
