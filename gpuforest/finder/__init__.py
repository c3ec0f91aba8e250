"""The split finder: its searches, their integer scaling, and their results."""
