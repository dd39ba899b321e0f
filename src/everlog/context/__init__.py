"""The working layer: what a model is shown, computed from the log (docs/context.md)."""
