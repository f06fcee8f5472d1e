"""From embeddings to outputs."""
