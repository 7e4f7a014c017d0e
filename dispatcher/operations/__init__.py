"""What users ask of a store, each within one transaction. `Scheduler` is the front for these."""
