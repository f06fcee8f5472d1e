"""Graph algorithms behind the structural features. Each runs once over a union of many graphs."""
