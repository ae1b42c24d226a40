"""The server: what it offers, how a request is served, and its stdio and HTTP ends."""
