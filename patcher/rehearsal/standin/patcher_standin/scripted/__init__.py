"""The scripted engine: where a tree would run its model, the script says the next token.

The cut is made as deep as stays the same between releases. The tree still checks and tokenizes
each request, detokenizes, finds stop strings and builds its own outputs.
"""
