"""PettingZoo's games, which have several players."""
