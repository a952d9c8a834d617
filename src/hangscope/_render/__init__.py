"""Reports as text, for people and for their tools. Nothing here writes a file."""
