"""The LANN measure (Hu et al., 2020)."""
