"""From a matrix or a marker table to ranked markers."""
