"""Answers that match each other, or the reference. Nothing here changes a score."""
