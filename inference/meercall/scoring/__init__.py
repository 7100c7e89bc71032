"""Classification of clips with a trained bundle."""
