"""A store in a folder, and its index in SQLite. The index is imported apart, as it needs NumPy."""
