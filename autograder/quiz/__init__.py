"""A paper for each student, with questions about their own code, and the marks that come back."""
