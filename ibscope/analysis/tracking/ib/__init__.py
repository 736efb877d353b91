"""Follows the InfiniBand transport, which RoCE and Omni-Path use too."""
