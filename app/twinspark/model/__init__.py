"""What a pipeline is, and the rules that its runs follow. No Spark and no I/O, so it is tested as plain values."""
