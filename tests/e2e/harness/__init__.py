"""Starts the real parts on loopback, and stops them."""
