"""Tools, wherever they run. This layer knows clients and servers only by what it calls on them."""
