"""Operators on ragged data: all rows' items in one array, and one length per row."""
