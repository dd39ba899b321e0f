"""A session's requests, rebuilt from its log for a person to look into."""
