"""What every layer shares: limits and records, criteria, array types, compilation and threads.

It may import no other folder.
"""
