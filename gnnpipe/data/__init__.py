"""Sources of data, each giving a `Dataset`."""
