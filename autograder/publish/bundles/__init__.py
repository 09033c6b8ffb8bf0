"""Copies of the course to hand on: to students, or to Gradescope."""
