"""twinspark against hand-written peers. See docs/benchmarks.md."""
