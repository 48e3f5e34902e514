"""The result of `solve`, in words and as a page."""
