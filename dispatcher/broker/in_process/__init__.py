"""A broker in this process's memory, for embedded mode and for tests."""
