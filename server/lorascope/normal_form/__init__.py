"""The one form that every kind of adapter is compiled to, shared with the plugin."""
