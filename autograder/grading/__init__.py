"""From the record to one Grade for each submission: who, which attempt, how late, and the marks."""
