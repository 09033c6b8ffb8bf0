"""Code that several tests need."""
