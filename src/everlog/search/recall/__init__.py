"""What memory says unasked: the notes, lasting statements and past words that bear on a prompt."""
