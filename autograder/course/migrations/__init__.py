"""Bring a course folder of an earlier release to today's format."""
