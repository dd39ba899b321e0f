"""Where the search index is stored: SQLite for a folder, and tables for PostgreSQL."""
