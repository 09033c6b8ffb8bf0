"""What JupyterLab and the site show around the cells: the panel, languages and the glossary."""
