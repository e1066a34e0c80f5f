"""For 0.6.3: subclasses of its request and handlers, which also constrain the sampling."""
