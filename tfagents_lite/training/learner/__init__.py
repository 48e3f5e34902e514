"""The tensor side of an agent: what an algorithm writes, its settings, and one guarded update."""
