"""The role of `orchestrate check`: one process that copies on and between a vendor's GPUs."""
