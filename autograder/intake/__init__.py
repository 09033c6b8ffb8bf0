"""From folders, LMS downloads and worksheets to hand-ins for the record."""
