"""The one loop, with its sources of experience, its controllers, its logs and its files."""
