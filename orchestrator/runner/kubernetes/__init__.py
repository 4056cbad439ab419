"""A command that runs as a Kubernetes Job: its client outside, and its supervisor inside."""
