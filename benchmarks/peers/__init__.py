"""The peers. Each file says at its top how its peer is configured."""
