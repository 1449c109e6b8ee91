"""HTTP: routes, streaming, and the table of error statuses."""
