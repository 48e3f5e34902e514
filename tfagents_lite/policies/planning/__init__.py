"""The planner: a policy that is improved at each decision, on copies of a simulator."""
