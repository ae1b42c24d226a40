"""Servers and clients that the scenarios start as processes."""
