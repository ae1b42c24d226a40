"""Many servers from an mcpServers file, and proxies that publish servers again."""
