"""Cell-type labels with reasons and Cell Ontology ids, for Scanpy and Muon."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

__version__ = "0.1.0"
