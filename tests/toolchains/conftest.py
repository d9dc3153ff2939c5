import os

# That file belongs to the hip stage, which names it, and so fails if the variable is missing.
collect_ignore = [] if "DS4P_ROCM_ROOT" in os.environ else ["test_real_rocm.py"]
