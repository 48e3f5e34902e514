"""An agent's `choose` as something that NumPy can call: actors and policies."""
