"""nbgrader's gradebook: written from the record, and read for what people have typed into it."""
