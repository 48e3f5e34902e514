"""The actor and critic of A2C and PPO, and remedies for a gradient that is noisy or vanishes."""
