"""What all models of single series share. A family describes its parameters and its system; this does the rest."""
