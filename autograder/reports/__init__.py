"""What grading gives back: pages, marking sheets, exports and similar answers."""
