"""Comparing definitions with the store, and writing the differences."""
