"""Entry points for the project's own builds: `make notebooks`, `make catalogue` and `make html`."""
