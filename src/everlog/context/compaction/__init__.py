"""What a full window keeps, and the digest that stands for the rest."""
