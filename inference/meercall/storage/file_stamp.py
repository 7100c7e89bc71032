"""Detecting that a file has changed, without reading it."""

import os


def read_file_stamp(file: str) -> str:
    """Return the size, mtime and ctime of `file` as one string, or "" if `stat` fails."""
    try:
        file_stat = os.stat(file)
    except OSError, ValueError:
        return ""
    return f"{file_stat.st_size} {file_stat.st_mtime_ns} {file_stat.st_ctime_ns}"
