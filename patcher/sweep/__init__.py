"""Measure whether speculation pays: run a plan of servers, and compare them."""
