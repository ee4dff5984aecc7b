"""L1 and elastic-net objectives."""
