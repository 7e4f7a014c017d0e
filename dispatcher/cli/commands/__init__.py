"""The commands, in files named for them."""
