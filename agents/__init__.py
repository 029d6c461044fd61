"""What talks: rollout planning."""
