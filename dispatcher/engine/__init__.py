"""The scheduler at work: one service a file, each a `step()`, and the threads that run them."""
