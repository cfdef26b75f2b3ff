"""Paper 2: code-aware knowledge tracing, alone, with FedAvg and with FedALA."""
