"""From a question to passages in order. Only `retrieval` and `literals` read the index; the rest is pure."""
