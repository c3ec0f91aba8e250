"""Fast decision trees and random forests, the same bit for bit on CPU and GPU."""
