"""The cached Python environment that holds our libraries. The source runs from where it lies.

All of this runs before the environment exists, on Python 3.8 at the oldest.
"""
