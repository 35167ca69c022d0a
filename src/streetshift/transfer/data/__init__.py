"""From a source of descriptors to the rows that each method may see."""
