"""Planning in turn-based games."""
