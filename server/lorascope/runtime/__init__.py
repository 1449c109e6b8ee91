"""Start-up, wiring and the pipeline. None of it needs a socket."""
