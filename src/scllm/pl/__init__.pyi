from ._translation import translation

__all__ = ["translation"]
