"""The stages of a split search, which trees and the split finder share.

Rows become fixed-point sums, the sums become histograms, a scan lists the candidate splits, a
criterion scores them, and the rows are partitioned by the best.

It may import `core`, `model`, `backends.cpu.data`, `backends.cpu.simd`, `backends.growth`,
`backends.protocol` and `backends.sampling`.
"""
