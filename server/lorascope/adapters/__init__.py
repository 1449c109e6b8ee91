"""From a folder that a trainer wrote to an adapter in service: whole, or refused."""
