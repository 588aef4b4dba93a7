"""Benchmarks for asv, and a command that prints them beside their peers."""
