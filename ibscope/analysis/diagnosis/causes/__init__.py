"""Why a reliable connection sends again or stalls, a file for each cause.

A file lists its classes in CAUSES and needs no entry anywhere else. `episodes.cause` has the interface.
"""
