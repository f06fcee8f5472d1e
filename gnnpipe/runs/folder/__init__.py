"""The run folder: its files, its formats, and what it may run."""
