"""Keyed noise, and the token and flow samplers that consume it."""
