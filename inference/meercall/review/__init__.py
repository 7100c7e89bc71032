"""The review page: its HTTP server and static files."""
