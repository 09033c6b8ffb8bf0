"""Files and text, with no knowledge of a course: tables, times, archives, prose and whole writes."""
