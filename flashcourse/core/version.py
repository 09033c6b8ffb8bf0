"""The version of FlashCourse. After changing it, run `make notebooks`, since they carry it."""

__version__ = "0.2.0"
