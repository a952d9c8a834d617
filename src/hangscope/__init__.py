"""Names the rank, the line and the cause when a distributed job hangs."""
