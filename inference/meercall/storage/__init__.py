"""Reading and writing tables and files, atomically and without overwriting the user's work."""
