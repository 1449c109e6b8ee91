"""Comparing a served adapter with a reference, for `lorascope verify`."""
