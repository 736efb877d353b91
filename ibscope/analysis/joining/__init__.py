"""Joins captures of the same traffic from several points, to say between which two a packet was lost.

A point is one sniffer, and a sighting is one packet at one point. A path is one direction of a flow with
the points that saw it; each of those is a stop, and a leg runs from a stop to any later one. A suspect is
a packet that went missing on a leg, until its sender shows whether it was lost or only missed by a sniffer.
"""
