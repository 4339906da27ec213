"""From a call to its answer: Tensor, the registry, plans, and the caches that hold them."""
