"""Each loop's strategies: a planner that picks one, and the kernel that it emits."""
