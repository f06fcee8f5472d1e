"""Whole runs, and the folders that they leave."""
