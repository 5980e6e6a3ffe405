"""The one data path: decode, transform, extract features, fit and predict."""
