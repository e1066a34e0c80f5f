"""A client of the OCI distribution API."""

import sys

# httpx does without its own command line if that can't be imported. Where rich happens to be
# installed, loading it would be a fifth of a whole build on a known base.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
