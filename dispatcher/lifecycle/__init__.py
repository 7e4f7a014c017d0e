"""The rules of runs and triggers within one transaction, shared by the engine and the API."""
