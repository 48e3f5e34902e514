"""Models of a task, through which a policy can be unrolled under a tape."""
