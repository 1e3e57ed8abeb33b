"""Factor analysers."""
