"""`everlog setup`: puts everlog into a host's configuration, and leaves the rest of it as it was."""
