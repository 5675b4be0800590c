"""Turning draws into answers. Nothing here knows which engine made them."""
