"""Authorization: signing in as a client, and checking tokens as a server."""
