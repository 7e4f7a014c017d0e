"""What the author of a handler uses. Schedulers and workers both import it."""
