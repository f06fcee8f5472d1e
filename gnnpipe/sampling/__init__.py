"""From views to batches."""
