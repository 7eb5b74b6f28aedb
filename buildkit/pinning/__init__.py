"""Add releases to a recipe's pins, with digests from upstream."""
