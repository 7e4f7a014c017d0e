"""What a long-running command needs: logs, signals, health checks and module loading."""
