"""The records that pass between the stages, and the small words they share."""
