"""What must outlive its messages: the user's words, and what was done and how it ended."""
