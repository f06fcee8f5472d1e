"""Sweeps and tuning, which train many runs."""
