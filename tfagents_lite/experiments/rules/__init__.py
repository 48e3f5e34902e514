"""`tune_rule`: the parameters of a user's rule, by CMA-ES on shared episodes."""
