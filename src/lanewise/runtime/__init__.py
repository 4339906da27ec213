"""The cold path of a call: from its arguments to a plan that the native path can run."""
