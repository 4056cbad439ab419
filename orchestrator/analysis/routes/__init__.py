"""Finds a slow cable or spine that only some of the routes between two leaves take."""
