"""From a source of descriptors to partitioned benchmarks."""
