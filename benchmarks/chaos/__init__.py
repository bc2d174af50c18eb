"""Faults against real consumers and servers, judged by an independent checker."""
