"""Models, behind one interface."""
