"""IPoIB: what each interface did to come up, and how each pair of them talks."""
