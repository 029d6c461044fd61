"""What talks: rollout planning, chat back ends, the DyCoP agent and simulated users."""
