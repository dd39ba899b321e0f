"""What connects everlog to other programs: their files, their settings and their frameworks."""
