"""Work on a whole space: erasing from it, telling what it holds, checking it, and moving it."""
