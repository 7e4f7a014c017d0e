"""The working part of a scheduler: its services, and the threads and links that they use."""
