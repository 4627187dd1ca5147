"""What the tools find. The indexes only propose: Postgres decides what is valid and permitted."""
