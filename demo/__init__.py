"""`make demo`: three weeks of a synthetic class, graded as its instructor would."""
