"""Rules that run before the model (filters, fusion) and after it (the policies)."""
