"""The wire contract: messages, their encoding, and the names of queues."""
