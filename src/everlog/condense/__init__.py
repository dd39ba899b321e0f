"""What a model adds to memory: summaries, journal entries and notes. Code checks every answer before it is stored."""
