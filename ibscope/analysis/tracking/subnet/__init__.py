"""Reads management datagrams, and learns from them the names and GUIDs behind LIDs."""
