"""From a URL in a request to what the model takes."""
