"""What goes over the wire, shared by client and hub. Standard library only."""
