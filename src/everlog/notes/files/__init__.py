"""What an agent may write besides notes: the journal, topic files and state."""
