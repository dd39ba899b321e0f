"""What every layer shares: records, refs, errors, times, settings, escaping, masking and visibility."""
