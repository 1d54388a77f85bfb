"""What every op shares: dispatch, switches and checks. All use of torch's private API is here."""
