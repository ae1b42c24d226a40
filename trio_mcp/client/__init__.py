"""The client: connecting in either era, asking, listening, and its transports."""
