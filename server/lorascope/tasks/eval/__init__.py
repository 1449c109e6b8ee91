"""`lorascope eval`: the base model and each adapter, scored on labelled rows."""
