"""The durable layer: notes, the journal, topic files and state, in files that a person can edit."""
