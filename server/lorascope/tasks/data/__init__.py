"""Labelled rows, in the files that trainers read and that spreadsheets save."""
