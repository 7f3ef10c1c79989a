import os
from pathlib import Path

from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

os.environ["STRIDEWISE_VERIFY"] = "1"
# Runs of the tests share a kernel cache of their own. So a test that counts kernels adds `disk_hits` to `compiles`.
os.environ["STRIDEWISE_CACHE_DIR"] = str(Path(__file__).parents[1] / ".kernel_cache")
