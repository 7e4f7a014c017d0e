"""Importing Quartz's XML job files."""
