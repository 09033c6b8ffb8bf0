"""The course as a static site, on which the NumPy exercises run. `web/src/site/` is its script."""
