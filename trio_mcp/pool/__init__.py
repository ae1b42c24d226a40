"""Many servers from an mcpServers file, kept running behind one toolbox."""
