"""From lessons to what people get: notebooks, a course's own copies, the site and bundles."""
