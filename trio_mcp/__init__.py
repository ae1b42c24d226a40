"""A Trio-native Model Context Protocol client and server."""
