"""Importing a Celery beat schedule."""
