"""One module for each learning management system, behind the interface in `system.py`."""
