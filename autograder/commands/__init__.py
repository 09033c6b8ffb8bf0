"""The `flashgrade` commands that work on a term. Each parses, calls and prints."""
