"""Traffic through real processes while things break, and a checker of what came out."""
