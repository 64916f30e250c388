"""Folders on disk: whose they are, who is writing to them, and the arrays inside. See docs/runs.md."""
