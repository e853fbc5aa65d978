"""The cached Python environment that holds our libraries. The source runs from where it lies.

Building it comes before it exists, and so runs on Python 3.8 at the oldest.
"""
