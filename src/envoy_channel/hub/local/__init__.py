"""What only a person's own hub needs: its secrets, its broker and their keeper."""
