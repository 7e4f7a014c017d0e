"""Messages for other people's consumers, and their replies. Nothing here does I/O."""
