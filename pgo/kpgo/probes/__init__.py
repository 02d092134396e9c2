"""Keeps the functions that security and tracing tools attach to, and checks that they stayed whole."""
