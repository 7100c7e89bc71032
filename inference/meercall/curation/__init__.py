"""The state and operations of a review: its items, candidates, edits and exports."""
