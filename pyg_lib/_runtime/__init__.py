"""What every op shares: dispatch, switches and checks. It holds the ties to torch's insides."""
