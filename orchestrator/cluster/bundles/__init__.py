"""Bundles: a Python and the compiled libraries, for nodes that the controller's own do not fit."""
