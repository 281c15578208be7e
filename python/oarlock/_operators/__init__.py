"""The signature and docstring of each public operator. The rest comes from its C++ record."""
