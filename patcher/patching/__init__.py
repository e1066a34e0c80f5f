"""Init -> Detect -> Patch -> Verify. Each phase is the module of that name."""
