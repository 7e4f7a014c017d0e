"""Importing Quartz's tables, its XML files and Spring's bean files."""
