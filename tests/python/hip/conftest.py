"""These tests need the stand-ins and tools that `make test-hip` sets up."""

import os

collect_ignore_glob = [] if "HIP_TOOLS" in os.environ else ["test_*.py"]
