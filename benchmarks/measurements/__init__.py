"""What is timed. A measurement takes a `Trial` and its own arguments, and returns named figures."""
