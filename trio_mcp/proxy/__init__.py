"""The servers behind `trio-mcp proxy`, which publish one server again, or a whole pool as one."""
