"""What `batch` and `eval` share: sending many requests, to an engine of their own or a server."""
