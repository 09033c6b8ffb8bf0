"""The commands behind the measured figures in docs/, and the code that they share."""
