"""Parsing and editing Markdown that people edit too. An edit leaves the other lines byte for byte as they were."""
