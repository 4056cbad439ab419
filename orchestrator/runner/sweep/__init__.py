"""A sweep: small jobs on the nodes that are idle now."""
