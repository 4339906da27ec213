"""The operators, one file for each family, and one declaration for each op."""
