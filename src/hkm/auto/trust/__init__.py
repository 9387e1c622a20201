"""How far to trust a fitted recipe. Everything here rests on its left-out scores and its kept examples."""
