"""How a process knows that it descends from the daemon."""

OWNER_VARIABLE = "OWNING_LORASCOPE"  # Its value is the daemon's scratch folder.
