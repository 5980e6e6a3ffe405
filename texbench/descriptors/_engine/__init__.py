"""The engine that executes pattern declarations, in row-wise passes over image stacks."""
