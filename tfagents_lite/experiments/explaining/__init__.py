"""What a policy goes by, and a small decision tree that acts like it."""
