"""Gaussian fields: covariances and graphs, the linear algebra of each route, and kriging."""
