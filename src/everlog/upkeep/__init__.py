"""Work on a whole space: erase, status, check, export and restore."""
