"""What the exercise panel asks of Python, in JupyterLab and on the site. `web/src/panel/` draws it."""
