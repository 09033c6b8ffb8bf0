"""What a course keeps for good, in COURSE/record: every hand-in and every decision."""
