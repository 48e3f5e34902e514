"""The forms that experience takes between a source and an agent."""
