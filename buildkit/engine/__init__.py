"""Carry plans out: decide where each step comes from, get it, and change the prefix."""
