"""`erase`: name a target, survey the space for it, rewrite what holds it, and survey again to verify."""
