"""A long mixed load on loopback, and each limit under a memory cap. Needs Linux."""
