"""One reader for each host. To add one, copy `claude_ai.py`, and name it in `transcripts.READERS`."""
