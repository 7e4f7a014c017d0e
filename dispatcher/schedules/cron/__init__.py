"""Cron expressions: reading them, matching them and describing them in words."""
