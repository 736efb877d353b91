"""Where the time went: budgets, congestion, bursts and the steps of collectives."""
