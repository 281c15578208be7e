"""Operators on the types that no kernel has, such as complex, uint32 and float8.

The native module comes here after a call has raised `TypeError`. Moving data and summing it
treat each part of an element alike, so the same call is then made once for each of the `Parts`.
"""
