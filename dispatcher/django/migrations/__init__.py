"""One empty migration for each version of the store's schema.

They let `migrate --check` and `showmigrations` see that an upgrade is due. The work is done by a
signal, which is sent even where migrations are turned off, as they often are in tests.
"""
