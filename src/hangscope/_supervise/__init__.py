"""The loops that drive the stages: start, watch, decide, end."""
