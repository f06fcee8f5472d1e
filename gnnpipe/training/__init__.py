"""The loop, objectives and the runtime."""
