"""Playing a victim and its attacker through the kit's step function, and the checks on both."""
