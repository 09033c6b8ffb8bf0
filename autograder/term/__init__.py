"""What follows from the record and the course: who is who, which attempt counts, and its score."""
