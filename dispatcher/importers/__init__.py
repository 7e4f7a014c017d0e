"""Turns other schedulers' definitions into a schedule file, and notes what differs."""
