"""Looks at a job from outside, or at what it left behind, and makes Evidence of it."""
