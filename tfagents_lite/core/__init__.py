"""`Agent`: the calls that users make, the hooks that an algorithm writes, and assembly."""
