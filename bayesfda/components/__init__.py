"""Curves as a mean, a covariance and noise. The toolbox and the terms both build on this."""
