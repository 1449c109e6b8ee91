"""Blends: several adapters at once, each at a strength, as one adapter."""
