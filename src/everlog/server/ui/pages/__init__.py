"""One function for each page or action. It reads the request, calls the library and names a template."""
