"""What a policy would earn, from logs alone."""
