"""Cards: messages as the model reads them. No I/O and no clock."""
