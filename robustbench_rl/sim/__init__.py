"""The one rollout loop, and the two things that it guards: the victim's state and the attack's budget."""
