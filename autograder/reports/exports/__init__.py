"""Grades and feedback out: a plain CSV, or an LMS's own file filled in."""
