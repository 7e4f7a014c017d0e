"""What users ask of a store, each within one transaction. `Scheduler` calls these."""
