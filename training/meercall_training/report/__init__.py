"""The self-contained HTML report of a study, and its plots and tables."""
