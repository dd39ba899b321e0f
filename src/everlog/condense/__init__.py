"""What a model adds to memory: summaries, journal entries and notes. It proposes, and code decides."""
