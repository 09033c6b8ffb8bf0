"""The course folder: its record, nbgrader's gradebook, and migrations from earlier releases."""
