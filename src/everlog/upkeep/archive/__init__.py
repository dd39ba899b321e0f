"""A whole space as one ZIP file, which `export` writes and `import` restores."""
