"""The saved file: writing it, reading it, and migrating older ones."""
