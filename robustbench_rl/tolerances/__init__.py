"""`stress`: how large each fault may be before a victim loses too much of its return."""
