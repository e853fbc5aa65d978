"""A session's messages, from their arrival until the model has been given them."""
