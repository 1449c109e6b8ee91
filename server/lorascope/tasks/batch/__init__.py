"""`lorascope batch`: many requests from a file or a folder, to an output that can be resumed."""
