"""Adapters to other libraries. Each imports its library, so none is imported until used."""
