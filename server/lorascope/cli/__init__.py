"""The `lorascope` command. Heavy imports wait until they are needed, so `--help` is instant."""
