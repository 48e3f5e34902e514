"""The loop, the compiled step, and what watches them."""
