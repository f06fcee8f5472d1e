"""Steps between the split and the batches."""
