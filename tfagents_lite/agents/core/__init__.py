"""`Agent`: the calls that users make, and building and loading one."""
