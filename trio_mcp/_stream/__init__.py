"""Messages over one shared two-way stream, as both client and server use it."""
