"""The session layer: typed events, and the one reading of them that the other layers share."""
