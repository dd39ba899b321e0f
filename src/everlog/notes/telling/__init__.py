"""What a model is told: the notes at the start, their later changes, and the handoff."""
