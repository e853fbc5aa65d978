"""A message's life on the hub: taken in, stored, relayed, receipted and deleted."""
