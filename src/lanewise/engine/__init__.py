"""From a call to a launch: tracing, the registry, the launch caches and Tensor."""
