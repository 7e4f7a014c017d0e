"""Calendars: the days and times that a trigger leaves out."""
