"""Functions that are made from graphs: recorded ones, compositions and derivatives."""
