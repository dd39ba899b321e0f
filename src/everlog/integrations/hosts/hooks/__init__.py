"""`everlog hook`: a short process that a host starts at each of its events."""
