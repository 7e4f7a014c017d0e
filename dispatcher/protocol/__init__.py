"""What schedulers and workers agree on: messages, their encoding, and the names of queues."""
