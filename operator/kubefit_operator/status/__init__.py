"""Reports what a pass of reconcile found, as status, conditions and Events."""
