"""Applying compiled adapters to the live model."""
