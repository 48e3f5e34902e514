"""One resumable run and one store, for `compare`, `tune` and `solve`."""
