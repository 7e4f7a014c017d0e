"""The `manage.py dispatcher` command."""
