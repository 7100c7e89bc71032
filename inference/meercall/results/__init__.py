"""Result types, and the files that hold them: tables, effort, counts and clips."""
