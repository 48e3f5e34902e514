"""An algorithm's `choose` as a program: for training's actors, for policies and for export."""
