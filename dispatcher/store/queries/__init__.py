"""Read-only queries for listings, diagnosis and the dashboard."""
