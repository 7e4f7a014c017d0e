"""The engine's services. Each has one file and runs on one thread."""
