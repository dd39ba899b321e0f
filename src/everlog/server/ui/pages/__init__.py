"""One function for each page or action. It reads the visit, calls the library and names a template."""
