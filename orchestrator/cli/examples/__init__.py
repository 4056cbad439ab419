"""The examples that `orchestrate init` writes. The repository's `scenarios/` links to them."""
