"""Files that hold an agent or its policy."""
