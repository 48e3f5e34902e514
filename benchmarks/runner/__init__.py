"""What all benchmarks share: the store of results, tables, and calls into other processes."""
